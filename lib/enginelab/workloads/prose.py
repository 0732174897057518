"""Endless plain English, from a small grammar. It is a chronicle, which a model can always continue."""

import random

_PEOPLE = (
    "the ferry pilot|an old surveyor|the harbour master|a young clerk|the village doctor|the miller|"
    "a travelling printer|the night watchman|her eldest brother|the schoolteacher|a retired captain|"
    "the map maker|his neighbour|the station agent|a patient gardener|the innkeeper|two apprentices|"
    "the new engineer|a tired messenger|the town council|the lighthouse store|a visiting scholar"
)
_DEEDS = (
    "repaired|measured|described|carried|painted|borrowed|inspected|counted|remembered|sketched|"
    "bought|moved|cleaned|discovered|weighed|studied|returned|delivered|unpacked|asked about|wrote about"
)
_THINGS = (
    "the wooden bridge|a box of letters|the broken clock|several barrels of flour|the winter stores|"
    "a brass telescope|the parish records|an unfinished map|the water wheel|a bundle of newspapers|"
    "the copper pipes|three fishing boats|a heavy state|the garden wall|some foreign coins|"
    "the signal lamp|a cart full of apples|the spare sails|an iron stove|the railway timetable"
)
_PLACES = (
    "near the river|behind the market|at the edge of the forest|in the upper valley|beside the canal|"
    "under the old tower|on the northern road|outside the library|across the square|along the coast|"
    "in the empty warehouse|at the foot of the hill|between the two farms|inside the customs house"
)
_TIMES = (
    "Early in the spring|The next morning|After the long rain|Later that week|Before the harvest|"
    "On the third day|Toward evening|During the fair|When the fog lifted|Some years afterwards|"
    "At low tide|In the middle of winter|Once the guests had left|Shortly after noon|That same night"
)
_REASONS = (
    "because nobody else had the time|although the light was already fading|while the others waited|"
    "so that the work could go on|as had been promised in the autumn|since the roads were still closed|"
    "and the news soon reached the city|but the price was higher than expected|"
    "until the bell rang for supper|even though the wind had turned cold|and nothing more was said"
)
_FORMS = (
    "{time}, {person} {deed} {thing} {place}.",
    "{time}, {person} {deed} {thing}, {reason}.",
    "{person} {deed} {thing} {place}, {reason}.",
    "{place}, {person} {deed} {thing}.",
    "It was {person} who {deed} {thing}, {reason}.",
)
_PARTS = {"person": _PEOPLE, "deed": _DEEDS, "thing": _THINGS, "place": _PLACES, "time": _TIMES}
_CHOICES = {name: choices.split("|") for name, choices in (_PARTS | {"reason": _REASONS}).items()}


def sentence(rng: random.Random) -> str:
    text = rng.choice(_FORMS).format_map({name: rng.choice(choices) for name, choices in _CHOICES.items()})
    return text[0].upper() + text[1:]
