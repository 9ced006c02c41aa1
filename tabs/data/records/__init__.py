"""What all formats with a record for each sentence share: JSON, Arrow and `rows`. Start at sentences.py."""
