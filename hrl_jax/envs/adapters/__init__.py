"""Other libraries' environments and wrappers, behind the one contract."""
