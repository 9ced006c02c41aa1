"""The models that `tabs train` trains. A tagger is a student (an encoder with its classifier) and a head."""
