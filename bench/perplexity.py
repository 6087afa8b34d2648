"""The demo's model on a fixed text, with its experts in 16, 8 and 4 bits.

    build/release/bin/muster dev -- .venv/bin/python bench/perplexity.py [--gguf FILE]...

The text is the quotations of Debian's fortunes-min. The host's own layers are f32 throughout.
"""

import math
from pathlib import Path

import muster.transformers

# isort: split
import torch
from rig import download_model, make_parser
from transformers import AutoTokenizer

TEXT = Path("/usr/share/games/fortunes/literature")
WINDOWS, TOKENS = 8, 512


@torch.inference_mode()
def perplexity(folder: str, experts: muster.Model, windows: torch.Tensor) -> float:
    host = muster.transformers.from_pretrained(folder, model=experts, dtype=torch.float32)
    return math.exp(sum(host(each, labels=each).loss.item() for each in windows) / len(windows))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--gguf", action="append", default=[], help="also the experts of this file")
    options = parser.parse_args()
    _, folder = download_model()
    tokens = AutoTokenizer.from_pretrained(folder)(TEXT.read_text(), return_tensors="pt").input_ids
    windows = tokens[0, : WINDOWS * TOKENS].view(WINDOWS, 1, TOKENS)
    sources = [(folder, bits) for bits in (None, 8, 4)] + [(path, None) for path in options.gguf]
    print("| Experts | From | Worker memory, MB | Perplexity |\n|---|---|---|---|")
    with muster.connect() as cluster:
        for path, bits in sources:
            experts = cluster.load_model(path, quantize=bits)
            formats, size = ", ".join(experts.info["manifest"]["formats"]), experts.info["bytes"]
            origin = "GGUF" if path != folder else f"--quantize {bits}" if bits else "safetensors"
            score = perplexity(folder, experts, windows)
            print(f"| {formats} | {origin} | {size / 1e6:,.0f} | {score:.3f} |", flush=True)
            cluster.unload_model(experts.name)


if __name__ == "__main__":
    main()
