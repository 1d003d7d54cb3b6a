"""What a mediator believes about the truth: each posterior gives samples and takes labels."""
