"""The check digits of Brazil's tax numbers: the CPF of a person and the CNPJ of a company.

Each function takes one integer or a NumPy array of them, so that code with no data library can use it too.
"""

import re
from typing import Any

CPF_DIGITS, CNPJ_DIGITS = 11, 14
CPF_LIMIT = 10**CPF_DIGITS


def has_check_digits(number: Any, digits: int) -> Any:
    """Whether the last two digits of a CPF or CNPJ, as `digits` says, agree with the others."""
    cycle = 8 if digits == CNPJ_DIGITS else 10  # the weights rise from 2, and a CNPJ's start again after 9
    rest, first, second = number // 100, 0, 0
    for place in range(digits - 2):
        rest, digit = divmod(rest, 10)
        first += digit * (2 + place % cycle)
        second += digit * (2 + (place + 1) % cycle)
    first = first * 10 % 11 % 10
    return number % 100 == first * 10 + (second + 2 * first) * 10 % 11 % 10


def with_cpfs_masked(text: str) -> str:
    """For a message that names a file, which is often named after a person. What is left still tells files apart."""

    def masked(found: re.Match[str]) -> str:
        return f"***.{found[2]}.{found[3]}-**" if is_valid_cpf(int("".join(found.groups()))) else found[0]

    return re.sub(r"(?<!\d)(\d{3})[._]?(\d{3})[._]?(\d{3})[-_.]?(\d\d)(?!\d)", masked, text, flags=re.ASCII)


def is_valid_cpf(number: Any) -> Any:
    """Eleven equal digits pass the sums, but are nobody's CPF."""
    return (number < CPF_LIMIT) & (number % 11_111_111_111 != 0) & has_check_digits(number, CPF_DIGITS)
