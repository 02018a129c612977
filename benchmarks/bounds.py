"""Check the time and memory bounds of `refexp serve --mode fast` with the heaviest requests.

python -m benchmarks.bounds build/images [--model DIR]

Each endpoint is served alone, as in a pod, on Linux. The images are cached in that directory.
"""

import json
import math
import random
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tifffile
import typer
from PIL import Image
from pillow_heif import register_heif_opener

from benchmarks.load import HTTP
from refexp import limits
from refexp.images import read_image_size
from refexp.project_files import PACKAGE_DIRECTORY
from refexp.serving import ENDPOINTS
from refexp.serving.background import Server, run_server

MAX_SECONDS, MAX_BYTES = 15, 8 << 30  # of one request on two cores; of a pod
_PHOTO = PACKAGE_DIRECTORY / "app/page/examples/coffee.jpg"
_LARGEST, _SLOW, _SLOWEST = (
    (math.isqrt(pixels),) * 2
    for pixels in (limits.IMAGE_PIXELS, limits.SLOW_PIXELS, limits.SLOWEST_PIXELS)
)
# Each image's size and encoder options.
_IMAGE_SPECS: dict[str, tuple[tuple[int, int], dict[str, Any]]] = {
    "small.jpg": ((640, 480), {}),
    "progressive.jpg": (_LARGEST, {"progressive": True, "subsampling": 0, "quality": 98}),
    "alpha.webp": (_LARGEST, {"method": 0, "quality": 50}),
    "full-colour.avif": (_LARGEST, {"speed": 10, "subsampling": "4:4:4", "quality": 95}),
    "tiled.heic": (
        _LARGEST,
        {"tile_size": 512, "quality": 90, "enc_params": {"preset": "ultrafast"}},
    ),
    "16-bit.tif": (_SLOW, {}),
    "lossless.jp2": (_SLOW, {}),
    "16-bit.ppm": (_SLOWEST, {}),
    "thin.png": ((limits.IMAGE_PIXELS // limits.IMAGE_SIDE, limits.IMAGE_SIDE), {}),
}


def write_image(path: Path) -> None:
    size, options = _IMAGE_SPECS[path.name]
    image = Image.open(_PHOTO).resize(size)
    if path.suffix == ".jp2":  # with noise, to fill the bytes allowed
        noise = np.random.default_rng(0).integers(0, 4, (*size, 3), "u1")
        image = Image.fromarray(np.asarray(image) ^ noise)
    if path.name.startswith("alpha"):
        image.putalpha(250)
    if path.suffix == ".ppm":
        header = f"P6 {image.width} {image.height} 1023\n".encode()
        path.write_bytes(header + (np.asarray(image, "u2") * 4).astype(">u2").tobytes())
    elif path.suffix == ".tif":  # so dark that it is decoded twice, and coarse enough to fit
        values = np.asarray(image.convert("RGBA"), "u2") // 4 * 16
        tifffile.imwrite(path, values, photometric="rgb", extrasamples=[2], compression="zlib")
    else:
        image.save(path, **options)


def build_heaviest_requests(endpoint: str, size: tuple[int, int]) -> dict[str, dict[str, Any]]:
    """Requests at the limits, by name. Each has out-of-vocabulary words."""
    rng = random.Random()
    box_side = min(math.isqrt(limits.MASK_PIXELS // limits.MASKS) - 1, min(size) // 2)
    corners = [[rng.uniform(0, side - box_side) for side in size] for _ in range(limits.BOXES)]
    boxes = [[x, y, x + box_side, y + box_side] for x, y in corners]

    def sample_unknown_words(count: int) -> list[str]:
        return ["".join(rng.choices("bcdfglmnprst", k=7)) for _ in range(count)]

    def build_phrases(count: int, noun: str) -> list[str]:
        """Of 16 words, three of them nouns. The last may be new, as a word and in a compound."""
        words = sample_unknown_words(limits.NEW_WORDS // 2 - 8)
        return [
            f"the {('red', 'small', 'white', 'round', 'big')[n // len(words)]} {noun} to the left "
            f"of the spoon that is next to the {words[n % len(words)]}"
            for n in range(count)
        ]

    if endpoint == "comprehension":
        pairs = zip(
            sample_unknown_words(limits.MASKS), sample_unknown_words(limits.MASKS), strict=True
        )
        requests = {
            "phrases": {"phrases": build_phrases(limits.PHRASES, "cup")},
            "plurals": {"phrases": build_phrases(limits.PHRASES, "cups")},
            "masks": {"phrases": [f"the cup near the {a} or the {b}" for a, b in pairs]},
            "clarify": {"phrases": ["cup", "spoon", "plate", "table", "it", "red", "one", "left"]},
        }
        requests["masks"]["masks"] = requests["clarify"]["clarify"] = True
        requests["clarify"]["masks"] = True
    else:
        labels = [
            rng.choices(sample_unknown_words(limits.NEW_WORDS), k=limits.BOXES) for _ in range(2)
        ]
        description_targets, mask_targets = (
            list(range(limits.DESCRIPTIONS)),
            list(range(limits.MASKS)),
        )
        requests = {
            "describe": {"targets": description_targets, "style": "full"},
            "labels": {"targets": description_targets, "style": "full", "labels": labels[0]},
            "masks": {"targets": mask_targets, "style": "full", "labels": labels[1], "masks": True},
        }
    return {name: fields | {"boxes": boxes} for name, fields in requests.items()}


def send_request(server: Server, endpoint: str, image: bytes, fields: dict[str, Any]) -> str:
    """Return the error body, or "" on success. The appended bytes force a cache miss."""
    form = {name: v if isinstance(v, str) else json.dumps(v) for name, v in fields.items()}
    form |= {"image": ("photo", image + random.randbytes(8))}
    response = HTTP.request("POST", f"{server.url}/predictions/{endpoint}", fields=form)
    return "" if response.status == 200 else response.data.decode().strip()


def get_resource_usage(server: Server) -> tuple[float, int]:
    """Return the CPU seconds and summed peak memory of the gateway, Java and the workers."""
    root = psutil.Process(server.process.pid)
    processes = [root, *root.children(recursive=True)]
    states = " ".join(Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    peaks = sum(int(kilobytes) << 10 for kilobytes in re.findall(r"VmHWM:\s*(\d+)", states))
    return sum(sum(process.cpu_times()[:2]) for process in processes), peaks


def measure_endpoint(server: Server, endpoint: str, image_paths: list[Path]) -> bool:
    """Time every request on the first image, and the slowest request on each other image."""
    seconds: dict[str, float] = {}
    passed = True
    for path in image_paths:
        image = path.read_bytes()
        requests = build_heaviest_requests(endpoint, read_image_size(image))
        for name in [max(seconds, key=seconds.__getitem__)] if seconds else list(requests):
            started, (before, _) = time.perf_counter(), get_resource_usage(server)
            error = send_request(server, endpoint, image, requests[name])
            wall, (after, peak) = time.perf_counter() - started, get_resource_usage(server)
            seconds.setdefault(name, wall)
            passed &= not error and wall <= MAX_SECONDS
            print(
                f"{endpoint:<14}{name:<9}{path.name:<17}{len(image) >> 20:>3} MB: {wall:5.1f} s, "
                f"{after - before:5.1f} s of processor, peak {peak / 2**30:.1f} GB {error}"
            )
    # More of the largest uploads than the memory budget allows, of the costliest image.
    image = max(image_paths, key=lambda path: path.suffix == ".webp").read_bytes()
    request = build_heaviest_requests(endpoint, read_image_size(image))["masks"]
    image = image.ljust(limits.IMAGE_BYTES - 8, b"\0")
    with ThreadPoolExecutor(16) as pool:
        errors = list(pool.map(lambda _: send_request(server, endpoint, image, request), range(16)))
    peak = get_resource_usage(server)[1]
    print(f"{endpoint:<14}16 at once: {errors.count('')} answered, peak {peak / 2**30:.1f} GB")
    return passed and "" in errors and peak <= MAX_BYTES


def main(directory: Path, model: Path | None = None) -> None:
    register_heif_opener()
    directory.mkdir(parents=True, exist_ok=True)
    image_paths, passed = [directory / name for name in _IMAGE_SPECS], True
    for path in image_paths:
        if not path.exists():
            write_image(path)
    for endpoint in ENDPOINTS:
        with run_server(
            "--endpoint", endpoint, "--mode=fast", *([f"--model={model}"] if model else [])
        ) as server:
            passed &= measure_endpoint(server, endpoint, image_paths)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    typer.run(main)
