"""The local model, which runs on this machine through llama.cpp."""
