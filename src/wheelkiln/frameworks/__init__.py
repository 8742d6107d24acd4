"""The frameworks that an extension can be built against."""
