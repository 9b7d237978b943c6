"""Text classifiers. `base` has their interface, and `loading` opens each kind of file.

`fitting` trains one: `datasets` reads the labels, `vectorizing` chooses the `features` and weights them,
`plan` resolves the options, and `run` turns the engine's weights into a `linear` classifier.
"""
