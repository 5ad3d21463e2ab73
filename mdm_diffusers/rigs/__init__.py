"""A foreign skeleton, and recognising the person in it."""
