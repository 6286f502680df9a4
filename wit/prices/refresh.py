#!/usr/bin/env python3
"""Makes table.tsv and LICENSE again, from the price list in the newest release of LiteLLM.

Usage: wit/prices/refresh.py [VERSION]
"""

import datetime
import json
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

Entry = dict[str, object]
Rows = list[tuple[str, ...]]

# LiteLLM's name for each kind of token, in the order of the table's columns.
KINDS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write_5m": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
}
# Where each of LiteLLM's providers is served. The vendors' own come first, so that a cloud needs only the rows that differ.
PLATFORMS = {
    "anthropic": "",
    "openai": "",
    "gemini": "",
    "azure": "azure",
    "bedrock_converse": "bedrock",
    "bedrock": "bedrock",
    "vertex_ai-anthropic_models": "vertex",
    "vertex_ai-language-models": "vertex",
}
# Sound, pictures and searches have prices of their own, which a count of tokens cannot give.
NOT_BY_TEXT = re.compile(r"audio|image|tts|realtime|search|omni|lyria|genie|^ft:")


def download(requirement: str) -> tuple[str, dict[str, Entry], str]:
    """The release's version, its price list and its licence."""
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--dest", folder, requirement], check=True)
        (path,) = Path(folder).glob("*.whl")
        with zipfile.ZipFile(path) as wheel:
            prices = json.loads(wheel.read("litellm/model_prices_and_context_window_backup.json"))
            licence = next(name for name in wheel.namelist() if name.endswith(".dist-info/licenses/LICENSE"))
            return path.name.split("-")[1], prices, wheel.read(licence).decode()


def per_million(price: object) -> str:
    return "-" if price is None else f"{round(Decimal(str(price)).scaleb(6), 6).normalize():f}"


def tiers(entry: Entry) -> Rows:
    """A row for short prompts, and one for each length above which the prices change."""
    found = (re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key) for key in entry)
    endings = sorted([(0, ""), *((int(it[2]) * 1000, it[1]) for it in found if it)])
    return [(str(above), *(per_million(entry.get(key + ending)) for key in KINDS.values())) for above, ending in endings]


def models(prices: dict[str, Entry], provider: str) -> Iterator[tuple[str, Rows]]:
    for key, entry in prices.items():
        name = key.removeprefix("azure/").removeprefix("gemini/").removeprefix("vertex_ai/")
        is_served = "/" not in name and (PLATFORMS[provider] != "bedrock" or "claude" in name)
        is_for_text = entry.get("mode") in ["chat", "responses"] and not NOT_BY_TEXT.search(name)
        if entry.get("litellm_provider") == provider and is_served and is_for_text and entry.get(KINDS["output"]):
            yield name, tiers(entry)


def table(prices: dict[str, Entry]) -> dict[str, Rows]:
    rows: dict[str, Rows] = {}
    for provider, platform in PLATFORMS.items():
        for name, own in models(prices, provider):
            if rows.get(name) != own:
                rows.setdefault(f"{platform}/{name}".lstrip("/"), own)
    return rows


def main() -> None:
    version, prices, licence = download("==".join(["litellm", *sys.argv[1:2]]))
    lines = [f"LiteLLM {version} of {datetime.date.today()}", "\t".join(["model", "above", *KINDS])]
    lines += ["\t".join([name, *row]) for name, rows in sorted(table(prices).items()) for row in rows]
    here = Path(__file__).parent
    (here / "table.tsv").write_text("\n".join(lines) + "\n")
    (here / "LICENSE").write_text(f"table.tsv is made from LiteLLM's price list, whose licence follows.\n\n{licence}")


if __name__ == "__main__":
    main()
