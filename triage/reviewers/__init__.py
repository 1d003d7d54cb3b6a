"""What a person will answer, and what an answer says."""
