"""Python and curl snippets for the page's calls, with user text quoted."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from refexp.results import STYLES, Mode

_SERVER = "http://127.0.0.1:8080/predictions"


@dataclass(frozen=True)
class Snippets:
    bundle: Path | None
    mode: Mode
    file: str  # the image's name

    def format_find(
        self, phrase: str, among: list[int] | None, masks: bool, clarify: bool
    ) -> dict[str, str]:
        lines = [
            f"scene = model.encode({self.file!r})",
            f"match = scene.find({phrase!r}{'' if among is None else f', among={among}'})",
            "print(match.status, match.boxes, match.confidence)",
        ]
        # JSON spells out the control characters that a terminal would obey when pasted.
        fields = [f"phrase={phrase}" if phrase.isprintable() else f"phrases={json.dumps([phrase])}"]
        if among is not None:
            fields.append(f"among={among}")
        if clarify:
            lines.append("print(scene.clarify(match).text)")
            fields.append("clarify=true")
        if masks:
            lines.append("masks = [scene.mask(index) for index in match.indexes]")
            fields.append("masks=true")
        return self._format_snippets(lines, _format_curl("comprehension", self.file, fields))

    def format_describe(self, boxes: list[list[float]] | None, target: int) -> dict[str, str]:
        lines = [
            *([f"boxes = {boxes}"] if boxes else []),
            f"scene = model.encode({self.file!r}{', boxes=boxes' if boxes else ''})",
            f"for style in {list(STYLES)}:",
            f"    print(scene.describe([{target}], style=style)[0].text)",
        ]
        fields = [*([f"boxes={boxes}"] if boxes else []), f"targets=[{target}]"]
        commands = (_format_curl("generation", self.file, [*fields, f"style={s}"]) for s in STYLES)
        return self._format_snippets(lines, "\n".join(commands))

    def _format_snippets(self, lines: list[str], curl: str) -> dict[str, str]:
        """Return the snippets, and the command that starts the server for curl."""
        arguments, options = [], []
        if self.bundle is not None:
            arguments.append(repr(str(self.bundle)))
            options.append(f"--model={self.bundle}")
        if self.mode != "accurate":
            arguments.append(f"mode={self.mode!r}")
            options.append(f"--mode={self.mode}")
        load = f"model = refexp.load({', '.join(arguments)})"
        return {
            "python": "\n".join(["import refexp", "", load, *lines]),
            "curl": curl,
            "serve": shlex.join(["refexp", "serve", *options]),
        }


def _format_curl(endpoint: str, file: str, fields: list[str]) -> str:
    # Inside double quotes, curl does not read ; and , in a name. A lone - is standard input.
    name = "./-" if file == "-" else file.replace("\\", "\\\\").replace('"', '\\"')
    options = [("-F", f'image=@"{name}"'), *(("--form-string", field) for field in fields)]
    return " \\\n  ".join([f"curl {_SERVER}/{endpoint}", *map(shlex.join, options)])
