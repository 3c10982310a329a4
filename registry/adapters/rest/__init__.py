"""REST systems, described by OpenAPI or by hand."""
