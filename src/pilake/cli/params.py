"""The `--param` option, which several commands take."""

from pilake.errors import ConfigError


def parse_params(given: list[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in given or []]
    if not all(name and equals for name, equals, _ in pairs):
        raise ConfigError("--param takes NAME=VALUE, as in --param region=Sul.")
    return {name: value for name, _, value in pairs}
