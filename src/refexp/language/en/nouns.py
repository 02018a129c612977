"""What else common classes are called, and what they are made of. Other classes need none of it."""


def _parse_table(text: str) -> dict[str, tuple[str, ...]]:
    """Lines of "key, key: value, value"."""
    table: dict[str, tuple[str, ...]] = {}
    for keys, _, values in (line.partition(": ") for line in text.strip().splitlines()):
        table |= {key: (*table.get(key, ()), *values.split(", ")) for key in keys.split(", ")}
    return table


SYNONYMS = _parse_table("""
person: human, individual, figure
bicycle: bike, pushbike, cycle
car: automobile, motorcar, auto
motorcycle: motorbike, moped
airplane: plane, aircraft, aeroplane, jet
bus: coach, autobus
train: locomotive, railcar
truck: lorry, van
boat: vessel, watercraft, ship
traffic light: stoplight, traffic signal, signal
fire hydrant: hydrant, fireplug
stop sign: red sign
parking meter: meter
bench: park bench
bird: fowl
cat: kitty, feline, kitten
dog: puppy, hound, canine, pooch
horse: pony, mare, steed
sheep: lamb, ewe
cow: bull, ox, heifer
bear: grizzly
backpack: rucksack, knapsack
umbrella: parasol, brolly, sunshade
handbag: purse, shoulder bag, tote
tie: necktie, cravat
suitcase: luggage, valise, travel case
frisbee: flying disc, disc
sports ball: ball
baseball bat: bat, club
baseball glove: mitt, glove
skateboard: skate deck
surfboard: longboard
tennis racket: racket, racquet
bottle: flask, vial
wine glass: goblet, stemware
cup: mug, tumbler, beaker, drink
knife: blade
spoon: teaspoon, ladle
bowl: basin, dish
sandwich: sub, bun
orange: tangerine, citrus
broccoli: floret
hot dog: frankfurter, sausage
pizza: flatbread
donut: doughnut, pastry
cake: dessert, gateau
chair: seat, stool
couch: sofa, settee, loveseat
potted plant: houseplant, plant, planter
bed: mattress, bunk
dining table: table, tabletop
toilet: lavatory, commode, loo
tv: television, monitor, display, telly
laptop: notebook computer, computer
mouse: computer mouse
remote: remote control, controller, clicker
keyboard: keypad
cell phone: phone, smartphone, mobile, handset
microwave: microwave oven
oven: stove, cooker, range
sink: washbasin
refrigerator: fridge, freezer
book: paperback, novel, volume
clock: timepiece, dial
vase: urn, jar
scissors: shears
teddy bear: teddy, stuffed animal, plush toy, soft toy
hair drier: hairdryer, blow dryer
toothbrush: brush
""")

HYPERNYMS = _parse_table("""
animal, creature: bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe
pet: cat, dog
vehicle: bicycle, car, motorcycle, airplane, bus, train, truck, boat
fruit: banana, apple, orange
vegetable: broccoli, carrot
utensil, piece of cutlery: fork, knife, spoon
appliance: microwave, oven, toaster, refrigerator
device, gadget: laptop, mouse, remote, keyboard, cell phone
bag: backpack, handbag, suitcase
""")

PARTS = _parse_table("""
person: head, face, hand, hair, shirt, jacket, trousers, jeans, shorts, shoe, hat
person: helmet, glasses, arm, leg, glove, dress, watch, scarf, boot
car, truck, bus: wheel, window, windshield, headlight, license plate, door, mirror
car, truck, bus: tail light, bumper
bicycle, motorcycle: wheel, seat, handlebar, headlight, tire
airplane: wing, tail, engine, cockpit, wheel
train: window, door, headlight
boat: sail, mast
bird: beak, head, wing, tail, eye
cat, dog, bear, teddy bear: head, nose, ear, eye, paw, tail, collar
horse, sheep, cow, zebra, giraffe: head, ear, tail, leg, mane, saddle, horn
elephant: trunk, tusk, ear, tail
cup, suitcase, refrigerator, oven, umbrella, knife, tennis racket, scissors: handle
bottle: cap, label
laptop: screen, keypad
chair, couch, bed: cushion, pillow, armrest
toilet: lid, tank
sink: faucet
potted plant, vase: flower, leaf
""")

# On a person, RefCOCO's "blue shirt" means the person.
PERSON_PARTS_AND_CLOTHING = {
    *PARTS["person"],
    "top",
    "pants",
    "sweater",
    "coat",
    "cap",
    "suit",
    "jersey",
    "hoodie",
}
PERSON_PARTS_AND_CLOTHING |= {
    "foot",
    "shoulder",
    "vest",
    "skirt",
    "tshirt",
    "t shirt",
    "tie",
    "sleeve",
    "uniform",
    "back",
    "sunglasses",
}


def get_category_names(category: str) -> frozenset[str]:
    groups = (name for name, members in HYPERNYMS.items() if category in members)
    return frozenset((category, *SYNONYMS.get(category, ()), *groups)) - {""}
