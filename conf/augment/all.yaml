defaults: [gain, gamma, speckle, scale, tilt]
