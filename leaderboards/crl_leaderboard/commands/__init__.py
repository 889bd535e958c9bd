"""The subcommands that `crl` loads from this package."""
