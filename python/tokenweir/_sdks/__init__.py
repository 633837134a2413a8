"""All that is particular to a provider's SDK: its hook, errors, streams and summary calls."""
