# The figures of Yu et al. (2017, Tables 1 to 3) and Nagaraja et al. (2016, Tables 1 and 2).
# Their detected boxes came from SSD and MCG. On RefCOCO and RefCOCO+ they scored generation
# against enlarged sets of references, which the standard files lack.

# The official splits, each with its number of phrases. Every list below is in this order.
splits:
  - [refcoco, val, 10834]
  - [refcoco, testA, 5657]
  - [refcoco, testB, 5095]
  - [refcoco+, val, 10758]
  - [refcoco+, testA, 5726]
  - [refcoco+, testB, 4889]
  - [refcocog, val, 9536]  # google
  - [refcocog, test, 9602]  # umd

figures:
  listener:
    given/listener: [77.48, 76.58, 78.94, 60.50, 61.39, 58.11, 71.12]
    detector/listener: [~, 71.63, 61.47, ~, 57.33, 47.21, 56.18]
  baseline-mmi:
    given/speaker: [72.28, 72.60, 73.39, 56.66, 60.01, 53.15, 63.31]
    detector/speaker: [~, 68.73, 59.56, ~, 58.15, 46.63, 57.23]
    greedy/cider_d: [~, 0.615, 1.227, ~, 0.462, 0.679, 0.585]
    greedy/meteor: [~, 0.243, 0.300, ~, 0.199, 0.189, 0.149]
  speaker-mmi:
    given/speaker: [76.18, 74.39, 77.30, 58.94, 61.29, 56.24, 65.32]
    detector/speaker: [~, 72.03, 63.08, ~, 58.87, 47.70, 58.26]
    greedy/cider_d: [~, 0.679, 1.276, ~, 0.475, 0.683, 0.573]
    greedy/meteor: [~, 0.260, 0.319, ~, 0.202, 0.196, 0.147]
  speaker-listener:
    given/speaker: [79.22, 77.78, 79.90, 61.72, 64.41, 58.62, 71.77]
    given/listener: [78.42, 78.45, 79.94, 61.48, 62.14, 58.91, 72.13]
    detector/speaker: [~, 72.95, 63.10, ~, 60.23, 48.11, 58.57]
    detector/listener: [~, 72.95, 62.43, ~, 58.68, 48.44, 57.34]
    greedy/cider_d: [~, 0.704, 1.303, ~, 0.496, 0.697, 0.589]
    greedy/meteor: [~, 0.268, 0.327, ~, 0.208, 0.201, 0.150]
  speaker-reinforcer:
    given/speaker: [78.38, 77.13, 79.53, 61.32, 63.99, 58.25, 67.06]
    detector/speaker: [~, 72.34, 63.24, ~, 59.36, 48.72, 58.70]
    greedy/cider_d: [~, 0.702, 1.291, ~, 0.482, 0.692, 0.602]
    greedy/meteor: [~, 0.266, 0.323, ~, 0.204, 0.197, 0.151]
  slr:
    given/speaker: [79.56, 78.95, 80.22, 62.26, 64.60, 59.62, 72.63]
    given/listener: [78.36, 77.97, 79.86, 61.33, 63.10, 58.19, 72.02]
    given/ensemble: [80.36, 80.08, 81.73, 63.83, 65.40, 60.73, 74.19]
    detector/speaker: [~, 72.88, 63.43, ~, 60.43, 48.74, 59.51]
    detector/listener: [~, 72.94, 62.98, ~, 58.68, 47.68, 57.72]
    detector/ensemble: [~, 73.78, 63.83, ~, 60.48, 49.36, 59.84]
    greedy/cider_d: [~, 0.697, 1.323, ~, 0.494, 0.709, 0.592]
    greedy/meteor: [~, 0.268, 0.329, ~, 0.204, 0.202, 0.154]
    reranked/cider_d: [~, 0.775, 1.320, ~, 0.520, 0.735, 0.662]
    reranked/meteor: [~, 0.296, 0.340, ~, 0.213, 0.215, 0.159]
  mil-likelihood:
    given/mil_image: [67.5, 65.9, 70.6, ~, ~, ~, ~, 57.5]
    detector/mil_image: [51.8, 53.2, 50.0, ~, ~, ~, ~, 42.4]
  mil-max-margin:
    given/mil_image: [74.4, 74.9, 76.3, ~, ~, ~, ~, 65.7]
    detector/mil_image: [56.1, 58.4, 55.1, ~, ~, ~, ~, 47.8]
  mil:
    given/mil_noisy_or: [76.9, 75.6, 78.0, ~, ~, ~, ~, 68.4]
    given/mil_max: [75.5, 74.1, 76.8, ~, ~, ~, ~, 66.5]
    given/mil_image: [76.4, 76.2, 77.0, ~, ~, ~, ~, 65.9]
    detector/mil_noisy_or: [57.3, 58.6, 56.4, ~, ~, ~, ~, 49.5]
    detector/mil_max: [56.5, 57.9, 55.3, ~, ~, ~, ~, 48.6]
    detector/mil_image: [56.7, 58.8, 55.0, ~, ~, ~, ~, 48.1]
  mil-both-bags:
    given/mil_noisy_or: [76.1, 75.0, 77.5, ~, ~, ~, ~, 68.4]  # testB as in their Table 2
    given/mil_max: [75.3, 73.4, 76.1, ~, ~, ~, ~, 67.2]
    given/mil_image: [76.1, 75.5, 76.1, ~, ~, ~, ~, 67.9]
    detector/mil_noisy_or: [57.4, 58.7, 56.3, ~, ~, ~, ~, 50.0]
