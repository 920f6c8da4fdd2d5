"""From episodes to clips: decoding, drawings, scenes, and the pass that records them."""
