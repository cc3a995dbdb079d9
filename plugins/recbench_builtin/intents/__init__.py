"""Built-in intents: attack objectives, with their targets, losses and success criteria."""
