"""A model's text in C: as identifiers, comments and string literals.

Callers' code spells these identifiers, so a name's spelling must never change.
"""

import itertools
import re
import unicodedata
from collections.abc import Sequence

# C23's and C++26's keywords, then the macros of compilers, of libc's headers and of Qt. Names are
# in lower case, which keeps them clear of nearly all other macros.
_RESERVED = re.compile(
    """
    alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await
    |co_return|co_yield|compl|concept|const|const_cast|consteval|constexpr|constinit|continue
    |contract_assert|decltype|default|delete|do|double|dynamic_cast|else|enum|explicit|export
    |extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not
    |not_eq|nullptr|operator|or|or_eq|private|protected|public|register|reinterpret_cast|requires
    |restrict|return|short|signed|sizeof|static|static_assert|static_cast|struct|switch|template
    |this|thread_local|throw|true|try|typedef|typeid|typename|typeof|typeof_unqual|union|unsigned
    |using|virtual|void|volatile|wchar_t|while|xor|xor_eq|(char|u?int)(8|16|32|64)_t
    |i386|linux|unix|complex|imaginary|noreturn|errno|stdin|stdout|stderr|math_errhandling
    |h_addr|h_errno|d_fileno|s6_addr(16|32)?|sched_priority|st_[acm]time|sa_handler|sa_sigaction
    |sigev_notify_(attributes|function)
    |si_(addr|addr_lsb|arch|band|call_addr|fd|int|lower|overrun|pid|pkey|ptr|status|stime|syscall)
    |si_(timerid|uid|upper|utime|value)
    |emit|foreach|forever|signals|slots
    """,
    re.VERBOSE,
)


def word(text: str) -> str:
    """Lower-case letters and digits, with single underscores between them."""
    letters = (x for x in unicodedata.normalize("NFKD", text) if not unicodedata.combining(x))
    spelled = (x if x.isascii() else f"_u{ord(x):04x}_" for x in "".join(letters).casefold())
    return "_".join(re.findall("[a-z0-9]+", "".join(spelled))) or "unnamed"


def words(texts: Sequence[str]) -> list[str]:
    """A different word for each."""
    return _distinct(texts, list(map(word, texts)))


def members(texts: Sequence[str]) -> list[str]:
    """A different identifier for each, fit to stand alone in a structure."""
    return _distinct(texts, [_stand_alone(word(text)) for text in texts])


def _stand_alone(name: str) -> str:
    if name[0].isdigit():
        return f"_{name}"
    return f"{name}_" if _RESERVED.fullmatch(name) else name


def _distinct(texts: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Of several that want one name, a text that is spelled so gets it, or else the first."""
    names, taken, granted = list(wanted), set(wanted), set()
    for position in sorted(range(len(texts)), key=lambda n: texts[n] != wanted[n]):
        name = wanted[position]
        if name in granted:
            numbered = (f"{name.rstrip('_')}_{n}" for n in itertools.count(2))
            names[position] = next(x for x in numbered if x not in taken)
            taken.add(names[position])
        granted.add(name)
    return names


def comment(text: str) -> str:
    """A line comment, in which `*/` means nothing. Only what could end or join lines is escaped."""
    shown = "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)
    shown = re.sub(r"(?<=\?)\?(?=[=/'()!<>-])", r"\\?", shown).rstrip()
    return f"// {shown}." if shown.endswith("\\") else f"// {shown}"


def literal(text: str) -> str:
    """`text` in UTF-8. A NUL, which would end it early, is spelled out."""
    data = text.replace("\0", "\\0").encode(errors="backslashreplace")
    return '"' + re.sub(rb'[^ -~]|["?\\]', lambda x: b"\\%03o" % ord(x[0]), data).decode() + '"'
