"""Selection inside other libraries' training loops."""
