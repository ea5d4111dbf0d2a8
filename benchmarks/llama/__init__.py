"""llama.cpp as a peer and an oracle, and the GGUF files that it and tensorc both read."""
