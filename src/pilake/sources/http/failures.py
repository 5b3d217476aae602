"""Finds the failure that a reply reports in its body, whatever its status."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pilake.http_client import TRANSIENT_STATUSES
from pilake.sources.http.envelope import Field, as_count, as_flag, fields_of, word_of

_ERROR = re.compile(r"(has|is|tem|houve|odata)?(errors?|erros?)|(error|erro?)(messages?|msg)|(mensagem|msg)(de)?erro")
_FAULT = re.compile(r"fault(string)?|exception")
_SUCCESS = re.compile(r"(is|was)?(success(ful)?|succeeded|ok)|sucesso")
_STATUS = re.compile(r"stat(us)?|result(ado)?|response|retorno")
_CODE = re.compile(r"(http|response)?(status)?(code)?|cod(igo)?(status|http)?")
_ERROR_CODE = re.compile(r"err(or)?(code|no|id)|cod(igo)?(de|do)?erro|faultcode")
_MESSAGE = re.compile(
    r"(error|erro?|status)?(messages?|msg|description|details?|text|info)|(mensage(m|ns)|msg|descricao)(de)?(erro)?"
    r"|errors?|erros?|odataerror|reason|motivo|detalhes?|title|note|fault(string)?|exception"
)
_REMARK = re.compile(r"(status)?(messages?|msg)|mensage(m|ns)|detail|detalhes?|reason|motivo")
_INCIDENTAL = re.compile(r"id|jsonrpc|data|dados|meta|timestamp|path|type|version|(request|trace)id|retry\w*")
_FAILED = re.compile(r"error|erro|fail(ed|ure)?|falh(a|ou)|nok|ko|over\w+limit|requestdenied|invalidrequest")
_FINE = re.compile(r"|0+|200|false|n|no|nao|none|null|ok|success(ful)?|sucesso|noerrors?|semerros?|nenhum(erro)?")

# These are searched for in a server's message, once its accents and punctuation are gone.
_PASSING = re.compile(
    r"rate ?limit|too many (requests|calls)|throttl|try again|time(d )?out|temporar|unavailable|over query limit"
    r"|limite (de|das?) (requisic|chamada|consulta|acesso)|muitas requisic|tente novamente|indisponivel"
)
_TROUBLE = re.compile(
    r"unauthori|forbidden|denied|expired|exceeded|internal (server )?error|nao autoriz|expirad|excedid|erro interno"
)
_NO_RECORDS = re.compile(
    r"\bno (more |matching )?(records?|results?|data|items?|rows?|entries|pages)"
    r"($| (found|available|returned|match|exist|left|for|to|was|were)\b)|nenhuma? (registro|resultado|item|dado)"
    r"|\b(sem|nao (existem|ha|retornou|foram encontrados)( mais)?) (registro|resultado|dado|iten|pagina)"
)
_NO_PAGE = re.compile(
    r"not found|nao (foi )?encontrad|out of range|invalid page|pagina (invalida|inexistente)|end of (list|results|data)"
)


@dataclass(frozen=True)
class Failure:
    sign: Field
    message: str  # The server's own words, which may hold a secret or a personal value.
    code: int | None

    @property
    def may_pass(self) -> bool:
        return self.code in TRANSIENT_STATUSES or self._says(_PASSING)

    @property
    def means_no_records(self) -> bool:
        """Some APIs report an empty result as a failure."""
        return self._says(_NO_RECORDS) and not self._says(_PASSING, _TROUBLE)

    @property
    def means_no_such_page(self) -> bool:
        return (self.code in (404, 416) or self._says(_NO_PAGE)) and not self._says(_PASSING, _TROUBLE)

    def _says(self, *patterns: re.Pattern[str]) -> bool:
        return any(pattern.search(_plain(self.message[:1000])) for pattern in patterns)


def failure_in(fields: list[Field], *, has_records: bool) -> Failure | None:
    """Beside records only an outright statement counts. In their place, a code or a telling message does too."""
    signs = [field for field in fields if _is_outright(field)]
    if not has_records:
        signs += [field for field in fields if _is_telling(field)]
        patterns = [_PASSING] if any(map(_affirms, fields)) else [_PASSING, _TROUBLE]
        said = [(field, _plain(_message([field])[:1000])) for field in fields if _REMARK.fullmatch(field.word)]
        signs += [field for field, text in said if any(pattern.search(text) for pattern in patterns)]
    if not signs:
        return None
    inner = [one for field in signs if isinstance(field.value, dict) for one in fields_of(field.value)]
    codes = (_status_code(field) for field in (*fields, *inner))
    return Failure(signs[0], _message(fields) or _joined(_texts(signs[0].value)), next(filter(None, codes), None))


def message_in(document: Any) -> str:
    """What the body of a reply with an error status says."""
    return _message(list(fields_of(document))) if isinstance(document, dict) else ""


def is_error_field(name: str) -> bool:
    return bool(_ERROR.fullmatch(word_of(name)))


def is_data_field(name: str) -> bool:
    """Whether the name is none of those that a report of a failure is made of."""
    patterns = (_ERROR, _SUCCESS, _STATUS, _CODE, _ERROR_CODE, _MESSAGE, _INCIDENTAL)
    return not any(pattern.fullmatch(word_of(name)) for pattern in patterns)


def _is_outright(field: Field) -> bool:
    value = field.value
    if _ERROR.fullmatch(field.word) or _FAULT.fullmatch(field.word):
        return type(value) is not int and not _is_fine(value)  # A number may count the records that have errors.
    if _SUCCESS.fullmatch(field.word):
        return type(value) is not int and as_flag(value) is False
    is_failed = value is False or (isinstance(value, str) and bool(_FAILED.fullmatch(word_of(value[:40]))))
    return is_failed and bool(_STATUS.fullmatch(field.word))


def _is_telling(field: Field) -> bool:
    if _ERROR.fullmatch(field.word) or _ERROR_CODE.fullmatch(field.word):
        return not _is_fine(field.value)
    if _SUCCESS.fullmatch(field.word):
        return field.value in (0, "0")
    return bool(_status_code(field))


def _affirms(field: Field) -> bool:
    is_verdict = _SUCCESS.fullmatch(field.word) or _STATUS.fullmatch(field.word)
    return bool(is_verdict) and field.value in (True, 200, "ok", "OK", "success", "sucesso")


def _is_fine(value: Any) -> bool:
    """APIs that always send an error field fill it with such things as 0, "none" and {"code": 0}."""
    if isinstance(value, dict):
        codes = [item for name, item in value.items() if word_of(name) in ("code", "codigo") and item is not None]
        return all(map(_is_fine, codes or value.values()))
    if isinstance(value, list):
        return not any(value)
    return bool(_FINE.fullmatch(_plain(str(value)[:40]).replace(" ", "")))


def _plain(text: str) -> str:
    """Lower-case words with no accent or punctuation."""
    letters = (letter for letter in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W_]+", "".join(letters)))


def _status_code(field: Field) -> int | None:
    code = as_count(field.value) if field.word and _CODE.fullmatch(field.word) else None
    return code if code and 400 <= code < 600 else None


def _message(fields: list[Field]) -> str:
    return _joined(text for field in fields if _MESSAGE.fullmatch(field.word) for text in _texts(field.value))


def _joined(texts: Iterator[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, texts)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value[:5]:
            yield from _texts(item)
    elif isinstance(value, dict):
        for item in [item for name, item in value.items() if _MESSAGE.fullmatch(word_of(name))] or value.values():
            yield from _texts(item)
