"""English: word lists, inflection, and the grammar that generates phrases from parse trees."""
