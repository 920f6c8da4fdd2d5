name: cascade
weights: null    # an OpenCV cascade, such as nagadomi's lbpcascade_animeface.xml
threshold: null  # windows that must agree on a face: 6, which is minNeighbors=5
min_size: 48     # px of the smallest face to look for; higher is faster
