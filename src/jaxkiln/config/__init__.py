"""Settings, profiles, locks, data tables, and where files are kept."""
