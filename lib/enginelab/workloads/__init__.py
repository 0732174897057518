"""What is sent: synthetic text and images, or the user's own prompts."""
