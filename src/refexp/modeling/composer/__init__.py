"""The composer: executes a parse tree on the frozen networks' scores and the box geometry.

Its inputs are scores and geometry, not appearance embeddings, so its weights apply to any noun.
"""
