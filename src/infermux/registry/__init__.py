"""Finding providers: entry points, the config file, and connect()."""
