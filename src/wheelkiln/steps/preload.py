"""Makes a wheel's packages find NVIDIA's libraries in any folder of `sys.path`."""

import io
import shutil
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelkiln.errors import WheelkilnError

_LOADER = Path(__file__).with_name("scripts") / "_cuda_libraries.py"
_NO_CODE = (tokenize.COMMENT, tokenize.NL)


def add_preload(contents: Path, libraries: Sequence[str]) -> None:
    """Have each top-level package first load these libraries, named from site-packages."""
    for module in contents.glob("*/__init__.py"):
        if not any(module.parent.rglob("*.so*")):
            continue
        package = module.parent.name
        loader = f"__import__(__name__ + '.{_LOADER.stem}', fromlist=['load'])"
        call = f"{loader}.load({package!a}, {list(libraries)!a})"
        try:
            module.write_bytes(with_first_statement(module.read_bytes(), call))
        except (SyntaxError, UnicodeError, tokenize.TokenError) as error:
            raise WheelkilnError(
                f"{package}/__init__.py can't be read as Python: {error}. Correct the file."
            ) from None
        shutil.copyfile(_LOADER, module.with_name(_LOADER.name))


def with_first_statement(source: bytes, statement: str) -> bytes:
    """Return a module with a statement before all but its docstring and `__future__` imports.

    Only the module's start is read, since the rest may be for a newer Python than ours.
    """
    encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
    text = source.decode(encoding)
    lines = list(io.StringIO(text, newline=""))

    for tokens in _statements(text):
        is_text = all(token.type == tokenize.STRING or token.string in "()" for token in tokens)
        if is_text or [token.string for token in tokens[:2]] == ["from", "__future__"]:
            continue
        row, column = tokens[0].start
        line, separator = lines[row - 1], "; " if column else "\n"
        lines[row - 1] = line[:column] + statement + separator + line[column:]
        return "".join(lines).encode(encoding)
    return f"{text}\n{statement}\n".encode(encoding)


def _statements(text: str) -> Iterator[list[tokenize.TokenInfo]]:
    """Yield the tokens of each logical line, or of each part of it between semicolons."""
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(io.StringIO(text, newline=None).readline):
        if token.type == tokenize.NEWLINE or token.exact_type == tokenize.SEMI:
            yield tokens
            tokens = []
        elif token.type not in _NO_CODE:
            tokens.append(token)
            # Any other statement is known by its start, and its rest may not be readable.
            if (
                len(tokens) == 2
                and tokens[0].type == tokenize.NAME
                and token.string != "__future__"
            ):
                yield tokens
