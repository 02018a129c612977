"""Expression generation: the speaker and a grammar propose phrases, and grounding ranks them."""
