"""What a version of hpctl offers: its commands with their flags, and its public functions."""

import inspect

import hpctl


def commands_of(command, words=()):
    """Each command's flags."""
    flags = [flag for each in command.params for flag in each.opts if flag.startswith("-")]
    found = {" ".join(words): flags}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands_of(inner, (*words, name))
    return found


def parameters_of(function):
    return [
        [each.name, each.kind.name, repr(each.default) * (each.default is not each.empty)]
        for each in inspect.signature(function).parameters.values()
    ]


def public_functions():
    classifier = hpctl.load_model("runs/tuned/models/cyclic-public")
    tagger = hpctl.load_model("runs/tagger/models/cyclic-corpus")
    functions = {
        **{"run": hpctl.run, "load_model": hpctl.load_model},
        **{"classifier": classifier.predict, "tagger": tagger.predict},
    }
    return {name: parameters_of(function) for name, function in functions.items()}
