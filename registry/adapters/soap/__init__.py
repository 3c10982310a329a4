"""SOAP 1.1 and 1.2: tools from a WSDL."""
