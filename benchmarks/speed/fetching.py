"""A program that puts hub models into the cache that both sides read, so that no download is timed."""

import sys

from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    for name in sys.argv[1:]:
        preprocessing = [] if name.startswith("timm/") else ["preprocessor_config.json"]
        try:
            for file in ("config.json", "model.safetensors", *preprocessing):
                hf_hub_download(name, file)
        except Exception as error:  # the HTTP client, and so its errors, differ between the hub's versions
            sys.exit(f"This case needs {name} from the Hugging Face hub: {error}")
