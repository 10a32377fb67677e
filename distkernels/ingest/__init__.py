"""From users' files to the sets of a store."""
