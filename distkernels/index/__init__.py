"""An index: its stored form, building it, and asking it about probes."""
