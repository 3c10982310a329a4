"""GraphQL: operations that staff write, typed from the schema."""
