"""A program that puts a hub model into the cache that both sides read, so that no download is timed."""

import sys

from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    for file in ("config.json", "model.safetensors"):
        try:
            hf_hub_download(sys.argv[1], file)
        except Exception as error:  # the HTTP client, and so its errors, differ between the hub's versions
            sys.exit(f"This case needs {sys.argv[1]} from the Hugging Face hub: {error}")
