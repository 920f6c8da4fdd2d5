name: boxes
path: null       # YOLO, COCO, VOC or CSV annotations; by default those in the source
classes: ""      # the classes to crop, where they are not named face, person or hand
threshold: null  # for annotations that have scores
