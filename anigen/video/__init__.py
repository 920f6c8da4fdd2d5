"""In-betweening: a VQ-GAN turns frames into tokens, and GPT-2 predicts those between two key frames."""
