"""A language model behind OpenAI's chat API, which records what it draws."""
