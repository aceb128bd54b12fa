"""An option's type, in words."""

from msgspec import inspect


def type_name(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata():
            return type_name(kind.type)
        case inspect.UnionType():
            return " | ".join(map(type_name, kind.types))
        case inspect.LiteralType():
            return " | ".join(map(str, kind.values))
        case inspect.CollectionType():
            return f"list of {type_name(kind.item_type)}"
        case inspect.TupleType():
            return f"[{', '.join(map(type_name, kind.item_types))}]"
        case inspect.DictType():
            return f"table of {type_name(kind.value_type)}"
    return type(kind).__name__.removesuffix("Type").lower()


def choices(kind: inspect.Type) -> list[str]:
    match kind:
        case inspect.Metadata():
            return choices(kind.type)
        case inspect.UnionType():
            return [choice for member in kind.types for choice in choices(member)]
        case inspect.LiteralType():
            return [str(value) for value in kind.values]
    return ["true", "false"] if isinstance(kind, inspect.BoolType) else []
