"""Keep credentials out of messages and tracebacks."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import unquote

StorageOptions = Mapping[str, Any] | None

_MASK = "***"
# A password may hold "/" and "@", so after a colon everything up to the last "@" is taken.
_USERINFO = re.compile(r"(?<=://)(?:[^\s/:]*:\S*|[^\s/]+)(?=@)")
_QUERY = re.compile(r"(://[^\s?]*\?)([^\s'\"]+)")
# Every option counts as a secret but these, which a message about a connection needs.
_PUBLIC_OPTIONS = {"endpoint_url", "region_name"}
# Shorter text turns up inside ordinary words, so it is masked only where it stands alone.
_DISTINCTIVE_LENGTH = 8


def redact(text_or_url: object, storage_options: StorageOptions = None) -> str:
    """Return the text with its secrets masked.

    Those are the values of ``storage_options``, and the user and the query of any URL.
    """
    text = _USERINFO.sub(_MASK, str(text_or_url))
    text = _QUERY.sub(rf"\1{_MASK}", text)
    for secret in sorted(set(_secrets(storage_options)) - {""}, key=len, reverse=True):
        pattern = re.escape(secret)
        if len(secret) < _DISTINCTIVE_LENGTH:
            pattern = rf"(?<!\w){pattern}(?!\w)"
        text = re.sub(pattern, _MASK, text)
    return text


class SecretURL(str):
    """A URL with credentials in it, which its ``repr`` and its pickle leave out.

    The text masks itself because scikit-learn prints an estimator's parameters by its own means,
    in a pipeline and in HTML. A copy, as ``clone`` makes one, keeps the credentials.
    """

    def __repr__(self) -> str:
        return repr(redact(self))

    def __reduce_ex__(self, protocol: object) -> tuple:
        return str, (redact(self),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        return self


def guarded(value: Any) -> Any:
    """Return text that holds a credential as a ``SecretURL``, and any other value unchanged."""
    if isinstance(value, str) and not isinstance(value, SecretURL) and redact(value) != value:
        return SecretURL(value)
    return value


def require_unmasked(url: str) -> None:
    """Refuse a URL whose credentials were masked when its model was pickled."""
    if f"://{_MASK}@" in url or url.endswith(f"?{_MASK}"):
        raise ValueError(
            f"{redact(url)} has lost its credentials, which a pickle leaves out. Give the whole "
            "URL again, or keep the credentials in the environment."
        )


@contextmanager
def redacting(url: object, storage_options: StorageOptions = None) -> Iterator[None]:
    """Replace an error that shows a credential, or whose causes do, by one that does not."""
    secrets = {"options": storage_options, "url": _url_secrets(str(url))}
    try:
        yield
    except Exception as error:
        if all(redact(text, secrets) == text for text in _texts(error)):
            raise
        clean = _with_message(error, redact(error, secrets))
        try:
            raise clean from None
        finally:
            clean.__context__ = None  # "from None" only hides the original


def _secrets(option: Any) -> Iterator[str]:
    """Yield each secret text in a storage option, at any depth."""
    if isinstance(option, str):
        yield option
    elif isinstance(option, bytes):
        yield option.decode(errors="replace")
    elif isinstance(option, Mapping):
        for key, value in option.items():
            if key in _PUBLIC_OPTIONS:
                yield from _url_secrets(str(value))
            else:
                yield from _secrets(value)
    elif isinstance(option, list | tuple):
        for value in option:
            yield from _secrets(value)


def _url_secrets(url: str) -> list[str]:
    """Return each word of a URL's credentials, since libraries also quote them without the URL."""
    pieces = []
    for user in _USERINFO.findall(url):
        pieces += re.split("[:/@]", user)
    for _, query in _QUERY.findall(url):
        pieces += [pair.split("=", 1)[-1] for pair in query.split("&")]
    return pieces + [unquote(piece) for piece in pieces]


def _texts(error: BaseException) -> Iterator[str]:
    """Yield all the text that a traceback or a log could show of an error and of its causes."""
    pending = [error]
    seen = set()
    while pending:
        error = pending.pop()
        seen.add(id(error))
        yield from (str(error), repr(error), *getattr(error, "__notes__", ()))
        pending += [e for e in (error.__cause__, error.__context__) if e and id(e) not in seen]


def _with_message(error: Exception, message: str) -> Exception:
    """Return an error with this message, of the built-in type that is nearest to the given error's.

    Other types need arguments, which may hold the secret.
    """
    kind: type = next(
        kind
        for kind in type(error).__mro__
        if kind.__module__ == "builtins" and not issubclass(kind, UnicodeError | ExceptionGroup)
    )
    if kind is type(error):
        return kind(message)
    if kind is Exception:
        kind = OSError
    return kind(f"{type(error).__name__}: {message}")
