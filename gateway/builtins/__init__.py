"""Tools that the gateway performs itself. They are declared like connectors, and reach no system of their own."""
