"""Exception types that the CLI and the server report without a traceback."""

import errno
import os


class InputError(ValueError):
    """Invalid caller input. The message names the cause."""


class LimitError(InputError):
    """Input that exceeds a limit in `refexp.limits`."""


class DownloadError(InputError):
    """A pretrained network could not be downloaded. A retry may succeed."""


class DivergenceError(InputError):
    """A training loss or validation metric became NaN or infinite."""


class GateError(Exception):
    """A model failed the promotion gate. The message lists each failed check."""


def is_full_disk(error: BaseException | None) -> bool:
    """Return whether `error` or one of its causes reports ENOSPC or EDQUOT.

    Matches the message text, because safetensors and shutil raise errors without an errno.
    """
    if error is None:
        return False
    has_message = any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
    return has_message or is_full_disk(error.__cause__ or error.__context__)
