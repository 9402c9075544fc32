"""The connector "local": llama.cpp inside this process."""
