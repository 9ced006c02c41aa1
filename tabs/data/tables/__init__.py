"""What all formats with one word in each row share: finding the sentences, and which column holds what."""
