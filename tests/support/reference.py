"""The pages of docs/reference, made from the commands, keys, profiles and rules in the code."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import click

import vmplace
from vmplace import errors
from vmplace.audit.catalog import RULES
from vmplace.cli.main import main
from vmplace.host.bundled import NAMES, bundled_host
from vmplace.inventory.waiverfile import WAIVERS
from vmplace.report.audittext import REMEDIES
from vmplace.spec.fleet import FLEET
from vmplace.spec.profiles import profile_names, profile_path
from vmplace.spec.settings import POLICY, SPEC

COMMAND = ".venv/bin/pytest tests/test_reference.py --regenerate"


def page(title, introduction, parts):
    mark = f"> Generated from the code by `{COMMAND}`. Do not edit it."
    return "\n\n".join([f"# {title}", mark, introduction, *parts]) + "\n"


def markdown(text):
    """XML that is not yet in backticks gets them."""
    return re.sub(r"`[^`]*`|(<[^>]*>)", lambda m: f"`{m[1]}`" if m[1] else m[0], text)


def table(head, rows):
    lines = [" | ".join(markdown(str(c)).replace("|", r"\|") for c in row) for row in (head, *rows)]
    lines.insert(1, " | ".join(["---"] * len(head)))
    return "\n".join(f"| {line} |" for line in lines)


def code(words):
    return ", ".join(f"`{word}`" for word in words)


def link(title):
    return f"[`{title}`](#{title.replace(' ', '-')})"


def leaves(command=main, path=()):
    """Each command that is not a group, with the words that call it."""
    if not isinstance(command, click.Group):
        return [(path, command)]
    names = command.list_commands(None)
    return [leaf for n in names for leaf in leaves(command.get_command(None, n), (*path, n))]


def help_paragraphs(command):
    """click keeps the lines of a paragraph that starts with a backspace."""
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        if paragraph.startswith("\b"):
            yield f"```text\n{textwrap.dedent(paragraph[2:])}\n```"
        else:
            yield markdown(paragraph)


def commands():
    parts = []
    for path, command in leaves():
        context = click.Context(command)
        usage = " ".join(["vmplace", *path, *command.collect_usage_pieces(context)])
        options = [param for param in command.params if isinstance(param, click.Option)]
        records = filter(None, (option.get_help_record(context) for option in options))
        rows = [(f"`{names}`", " ".join(meaning.split())) for names, meaning in records]
        parts += [f"## {' '.join(path)}", f"`{usage}`", *help_paragraphs(command)]
        parts.append(table(("Option", "Meaning"), rows))
    index = [(link(" ".join(path)), command.get_short_help_str(200)) for path, command in leaves()]
    return page(
        "Commands and options",
        "`vmplace COMMAND --help` prints the same text.",
        [table(("Command", "Purpose"), index), *parts],
    )


def alternatives(schema):
    """The forms that a value may take. A list stands for its items."""
    if "anyOf" in schema:
        return [form for part in schema["anyOf"] for form in alternatives(part)]
    return alternatives(schema["items"]) if "items" in schema else [schema]


def describe_form(form):
    if "const" in form:
        return code([form["const"]])
    if "enum" in form:
        words = [word for word in form["enum"] if isinstance(word, str)]
        return code(["true", "false"] if True in form["enum"] else words)
    if "minimum" in form:
        if form["minimum"] == form["maximum"]:
            return code([form["minimum"]])
        return f"{form['minimum']} to {form['maximum']}"
    if "[Bb]" in form.get("pattern", ""):
        return "size"
    names = {"object": "mapping", "number": "number", "boolean": code(["true", "false"])}
    return names.get(str(form.get("type")), "text")


def describe_value(schema):
    forms = " or ".join(dict.fromkeys(map(describe_form, alternatives(schema))))
    is_list = any("items" in part for part in schema.get("anyOf", ()))
    return f"{forms}, or a list" if is_list else forms


def key_tables(schema, path, seen):
    """A table for a mapping, then one for each mapping inside it. Like mappings get one table."""
    keys = schema["properties"]
    if keys in seen:
        return
    earlier = next((table for table in seen if keys.items() <= table.items()), None)
    seen.append(keys)
    if path:
        yield f"### {'.'.join(path)}"
    if earlier:
        yield f"As above: {code(keys)}."
        return
    needed = dict.fromkeys(schema.get("required", ()), " Required.")
    rows = [
        (f"`{key}`", describe_value(value), value["description"] + needed.get(key, ""))
        for key, value in keys.items()
    ]
    yield table(("Key", "Value", "Meaning"), rows)
    for key, value in keys.items():
        for form in alternatives(value):
            if "properties" in form:
                yield from key_tables(form, (*path, key), seen)


def keys():
    return page(
        "Keys of specs, policies, fleets and waivers",
        "[Specs](../spec.md) says how values are written, and how files and options combine.",
        [
            "## Specs and profiles",
            *key_tables(SPEC.schema, (), []),
            "## Policy files",
            f"These keys of a spec: {code(POLICY.schema['properties'])}.",
            "## Fleet files",
            *key_tables(FLEET.schema, (), []),
            "## Waiver files",
            *key_tables(WAIVERS.schema, (), []),
        ],
    )


def bundled():
    rows = [
        (f"`{h.name}`", h.model, len({c.socket for c in h.cores}), len(h.nodes), len(h.cores))
        for h in map(bundled_host, NAMES)
    ]
    parts = ["## Hosts", table(("Host", "Processor", "Sockets", "Nodes", "Cores"), rows)]
    parts.append("## Profiles")
    for name in profile_names():
        parts += [f"### {name}", f"```yaml\n{profile_path(name).read_text()}```"]
    return page("Bundled hosts and profiles", "`--host` and `--profile` take these names.", parts)


def rules():
    fixes = {"move": "moves", "rewrite": "rewrites", None: "-"}
    rows = [
        (link(rule.id), rule.severity, "yes" if rule.xen else "no", fixes[rule.remedy])
        for rule in RULES.values()
    ]
    sections = [
        markdown(
            f"## {rule.id}\n\n{rule.finds}\n\n"
            f"- **Severity:** {rule.severity}\n"
            f"- **Cost:** {rule.cost}\n"
            f"- **Fix:** {rule.fix} `--fix` {REMEDIES[rule.remedy]}.\n"
            f"- **Not reported:** {rule.spares}"
        )
        for rule in RULES.values()
    ]
    return page(
        "Audit rules",
        "These are the rules of [`vmplace audit`](../audit.md). "
        "`vmplace audit --explain RULE` prints the same text. The column `--fix` says what "
        "[`audit --fix`](../audit.md#fixing) does about a finding. It *moves* a VM by changing its "
        "placement, or *rewrites* its XML and leaves it in place. A dash means that the fix is "
        "left to you. Under each rule, *Not reported* lists similar cases that the rule accepts.",
        [table(("Rule", "Severity", "Applies to Xen", "`--fix`"), rows), *sections],
    )


_ABOUT_CODES = """\
A program should tell notices and errors apart by their `code`, as their wording may change in any
release. Their `subjects` are the names of the VMs, hosts or devices that they concern, if any.

In JSON, a list of texts is followed by a list of the same length and order, whose items have the
keys `code` and `subjects`. `notices` is followed by `notice_codes`, `unmade` by `unmade_codes`, a
VM's `reasons` by `reason_codes`, and a host's `unknown` by `unknown_codes`:

```json
{
  "notices": ["db: `max_nodes: 1` is lifted, as the spec no longer has it"],
  "notice_codes": [{"code": "rule-lifted", "subjects": ["db"]}]
}
```

The `error` of `apply` and the refusal of `plan` have the same two keys, and so does the result of
Ansible's `apply` module when it fails. A plan or a snapshot from an earlier release has no codes,
so most of its texts get the code `uncoded` when it is read."""


def notice_codes():
    """Each code that the source gives to `Notice`."""
    sources = (path.read_text() for path in Path(vmplace.__file__).parent.rglob("*.py"))
    return sorted({code for text in sources for code in re.findall(r'Notice\(\s*"(.+?)"', text)})


def codes():
    kinds = [k for k in vars(errors).values() if inspect.isclass(k) and issubclass(k, Exception)]
    rows = [(f"`{k('', '').code}`", k.exit_status, inspect.getdoc(k)) for k in kinds[1:]]
    parts = [
        "## Errors",
        "These are the common codes. A few errors have a more specific one, such as `lost-lock`.",
        table(("Code", "Exit status", "Meaning"), sorted(rows, key=lambda row: (row[1], row[0]))),
        "## Notices and reasons",
        "A notice of a failure that does not end the command has that error's code. "
        "These are among the others:",
        textwrap.fill(
            ", ".join(f"`{c}`" for c in notice_codes()) + ".", 120, break_on_hyphens=False
        ),
    ]
    return page("Codes of notices and errors", _ABOUT_CODES, parts)


def functions():
    parts = []
    for name in vmplace.__all__:
        item = getattr(vmplace, name)
        if inspect.isfunction(item):
            [node] = ast.parse(inspect.getsource(item)).body
            signature = f"{name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"
            wrapped = textwrap.fill(signature, 100, subsequent_indent="    ")
            parts += [f"## {name}", f"```python\n{wrapped}\n```", inspect.getdoc(item)]
        else:
            status = f" Its `exit_status` is {item.exit_status}." if "Error" in name else ""
            parts += [f"## {name}", inspect.getdoc(item) + status]
    introduction = "[The Python API](../api.md) has an example, and the attributes of these types."
    return page("Names in the vmplace package", introduction, parts)
