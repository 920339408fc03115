"""Random B-scans with a known surface, from which `train_surface.py` learns.

They vary far more than real scans do, so that real ones lie among them. Levels are in decibels
above the noise, and lengths are in rows.
"""

import numpy as np
from scipy import ndimage
from scipy.special import expit

DEPTH, WIDTH = 448, 200
ROWS = np.arange(DEPTH, dtype=np.float32)[:, None]
X = np.linspace(-1, 1, WIDTH, dtype=np.float32)
NOTHING_DB = -30


def power_of(decibels):
    return np.exp(np.float32(np.log(10) / 10) * np.asarray(decibels, np.float32))


class Scene:
    """`bscan` is `[DEPTH, 2 * WIDTH]`. `surface[WIDTH]` is NaN where there is no tissue."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.uniform = self.rng.uniform
        self.first_db = self.tissue_db = self.uniform(7, 45)
        self.power = np.zeros((DEPTH, WIDTH), np.float32)
        self.light_db, self.contact_rows = np.zeros((2, WIDTH), np.float32)
        layers = self.pick(
            {self.plain: 3.5, self.epithelium: 4.5, self.retina: 3.5, self.any_layers: 0.7}
        )
        is_retina = layers == self.retina
        self.surface = self.outline(is_retina)
        covers = {None: 3, self.coverslip: 2.5, self.film: 2, self.sheath: 1.3}
        bare = {self.retina: 0.9, self.epithelium: 0.6}.get(layers, 0)
        self.cover = None if self.chance(bare) else self.pick(covers)
        if self.cover:
            self.cover()
        for add, chance in (
            (self.membrane, 0.15 + 0.2 * is_retina),
            (self.specks, 0.25),
            (self.haze, 0.22),
        ):
            if self.chance(chance):
                add()
        self.power += self.tissue(layers(), 0.1 if is_retina else 0.55)
        self.surface = self.surface - self.contact_rows
        self.bscan = self.padded(self.displayed(self.detected()))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, weights):
        shares = np.array(list(weights.values()))
        return list(weights)[self.rng.choice(len(shares), p=shares / shares.sum())]

    def scale(self, low, high):
        return float(np.exp(self.uniform(np.log(low), np.log(high))))

    def wave(self, columns):
        """Noise with an SD of about 1 that changes over so many columns."""
        noise = ndimage.gaussian_filter1d(self.rng.standard_normal(WIDTH), columns)
        return (noise * np.sqrt(1 + 3.5 * columns)).astype(np.float32)

    def bump(self, low, high):
        return np.exp(-(((X - self.uniform(-0.9, 0.9)) / self.scale(low, high)) ** 2))

    def mottle(self, rows, columns):
        coarse = self.rng.standard_normal((int(DEPTH / rows) + 2, int(WIDTH / columns) + 2))
        for axis, size, step in ((1, WIDTH, columns), (0, DEPTH, rows)):
            part, at = np.modf(np.arange(size) / step)
            low, high = (coarse.take(at.astype(int) + x, axis).astype(np.float32) for x in (0, 1))
            coarse = low + (high - low) * (part if axis else part[:, None]).astype(np.float32)
        return coarse

    # The tissue

    def outline(self, is_retina):
        """Also draws `pit`, by which a fovea or a swelling moves the top layers alone."""
        relief = self.scale(3, 90)
        rows = relief * (self.uniform(-1, 1) * X + self.uniform(-1, 1) * X**2)
        if is_retina and self.chance(0.35):  # a wide scan of the eye is a bowl
            rows -= self.uniform(40, 220) * (X - self.uniform(-0.4, 0.4)) ** 2
        rows = rows + self.scale(1, 45) * self.wave(self.scale(12, 50))
        if self.chance(0.25 if is_retina else 0.6):
            columns = self.scale(1, 8)
            rows += columns * self.scale(0.15, 2.5) * self.wave(columns)
        for _ in range(self.rng.poisson(0.5)):  # folds and crevices
            rows += self.pick({1: 3, -1: 1}) * self.scale(8, 150) * self.bump(0.04, 0.4)
        if self.chance(0.15):  # it falls or rises steeply at one side
            edge = (X * self.pick({-1: 1, 1: 1}) - self.uniform(0.5, 0.85)).clip(0)
            rows += self.pick({1: 3, -1: 1}) * self.uniform(60, 220) * (edge / edge.max()) ** 2
        self.pit = np.zeros(WIDTH)
        if is_retina and self.chance(0.85):
            self.pit = self.uniform(0.2, 1) * self.bump(0.06, 0.25)
        if is_retina and self.chance(0.4):
            self.pit -= self.scale(0.3, 2) * self.bump(0.08, 0.5)
        self.retina_rows = self.scale(30, 130)
        rows += self.pit * 0.7 * self.retina_rows
        rows *= min(1, 330 / np.ptp(rows))
        top = self.uniform(-20, 12) if self.chance(0.1) else self.uniform(10, 350 - np.ptp(rows))
        return (rows - rows.min() + top).astype(np.float32)

    def thickness(self, low, high):
        rows = self.scale(low, high) * np.exp(self.uniform(0, 0.3) * self.wave(self.scale(5, 40)))
        return rows * np.exp(self.scale(0.003, 0.2) * self.wave(self.scale(1, 4)))

    def plain(self):
        """Like the three below, return each layer's thickness and level, from the top."""
        level = self.tissue_db
        deeper = [(self.thickness(8, 100), level * self.uniform(0.55, 1.1)) for _ in range(3)]
        layers = [(self.thickness(10, 200), level), *deeper[: self.rng.integers(4)]]
        if self.chance(0.2):
            layers.insert(0, (self.thickness(4, 30), level * self.uniform(1.1, 1.5)))
        return layers

    def epithelium(self):
        least = 0.35 if self.cover else 0.12  # under a cover, anything fainter may be a gel
        self.first_db = level = max(self.tissue_db * self.scale(least, 0.75), 1.5)
        rows = self.thickness(self.pick({7: 1, 25: 1}), 140)
        if self.chance(0.5):  # ridges that the tissue below does not share
            rows = rows + ndimage.gaussian_filter1d(self.surface, 10) - self.surface
        layers = [(rows.clip(3), level)]
        if self.chance(0.3):
            layers.insert(0, (self.thickness(3, 30), level + self.uniform(-1, 7)))
        if self.chance(0.2):  # a bright basement membrane
            layers.append((self.thickness(2, 6), self.tissue_db + self.uniform(1, 6)))
        return layers + self.plain()

    def retina(self):
        total, level = self.retina_rows, self.tissue_db
        inner, outer = (1 - self.pit).clip(0), 1 - 0.3 * self.pit.clip(max=0)
        self.first_db = dim = max(self.uniform(0.18, 0.75) * level, 2)
        fibres = (inner.clip(max=1) ** 2 * np.exp(0.6 * self.wave(40))).clip(0, 3)
        if self.chance(0.4):  # they thicken towards the optic nerve
            fibres += self.uniform(1, 5) * (X * self.pick({-1: 1, 1: 1})).clip(0) ** 3
        layers = [
            (total * self.uniform(0, 0.12) * fibres, self.uniform(dim, 1.3 * level)),
            (self.uniform(0, 4) + 0 * X, dim * self.uniform(1, 1.4)),
        ]
        for share in (0.8, 1.05, 0.65, 1):
            rows = total * self.uniform(0.08, 0.2) * inner
            layers.append((rows, dim * share * self.uniform(0.85, 1.15)))
        layers.append((total * self.uniform(0.2, 0.4) * outer, dim * self.uniform(0.1, 0.7)))
        if self.chance(0.15):  # fluid under it
            layers.append((self.scale(10, 70) * self.bump(0.1, 0.4), NOTHING_DB))
        bands = [(self.thickness(2, 9), level * x) for x in (1, self.uniform(0.5, 0.9), 1.05)]
        return [*layers, *bands, (self.thickness(20, 100), level * self.uniform(0.4, 0.85))]

    def any_layers(self):
        shares = [self.uniform(0.4, 1), *self.uniform(0.05, 1.1, self.rng.integers(1, 6))]
        return [(self.thickness(9, 80), self.tissue_db * share) for share in shares]

    def tissue(self, layers, line_chance):
        depth = ROWS - self.surface
        level, top = np.zeros_like(depth), np.zeros(WIDTH, np.float32)
        before, blur = 0, self.scale(0.3, 3)
        for number, (rows, decibels) in enumerate(layers):
            inside = ((depth - top) / (2 * blur) + 0.5).clip(0, 1) if number else 1
            level += np.float32(decibels - before) * inside
            before, last_top, top = decibels, top, top + rows.astype(np.float32)
        start = last_top * self.pick({1: 2, self.uniform(0, 1): 1})
        fading = self.tissue_db / self.scale(35, 500)
        level -= fading * (depth - np.float32(start)).clip(0)
        if self.chance(0.12):  # a thin specimen
            level -= 40 * expit(depth - last_top - self.thickness(15, 80).astype(np.float32))
        grain = self.mottle(self.scale(2, 20), self.scale(1, 8))
        level += self.scale(0.003, 0.15) * level.clip(0) * grain
        power = power_of(level) * (depth + 0.5).clip(0, 1)
        if self.chance(0.7 if self.pit.min() < -0.2 else 0.15):
            power *= self.cysts(depth, last_top)
        if self.chance(line_chance):  # the entrance line
            shine = self.tissue_db + self.uniform(-6, 16) + self.scale(0.1, 5) * self.wave(3)
            thick = self.scale(0.7, 4)
            power += self.line(self.surface + thick, thick, shine, glow=self.chance(0.6))
        return power * power_of(self.shadows(depth))

    def cysts(self, depth, bottom):
        """Dark spaces under a roof of tissue, which may be thin."""
        hollow, roof = np.zeros_like(depth), self.scale(3, 30)
        swelling = X[self.pit.argmin()] if self.pit.min() < 0 else self.uniform(-1, 1)
        for _ in range(self.rng.integers(1, 7)):
            centre, half = swelling + self.rng.normal(0, 0.2), self.scale(0.02, 0.2)
            height = max(bottom[np.abs(X - centre).argmin()], 40) * self.uniform(0.3, 0.9)
            across = ((X - centre) / half) ** 2
            down = (depth - np.float32(roof + height / 2)) / np.float32(height / 2)
            hollow = np.maximum(hollow, across + down**2 < 1)
        return 1 - np.float32(1 - self.scale(1e-5, 1e-2)) * hollow

    def shadows(self, depth):
        light = self.light_db + self.tissue_db * self.scale(0.002, 0.1) * self.wave(
            self.scale(1, 3)
        )
        if self.chance(0.5):
            light -= self.first_db * self.uniform(0, 0.7) * self.bump(0.2, 0.9)
        if self.chance(0.4):  # a slope sends less light back
            slope = abs(np.gradient(ndimage.gaussian_filter1d(self.surface, 2)))
            light -= self.first_db * self.uniform(0, 0.5) * np.tanh(slope / 4)
        dark = sum(self.bump(0.01, 0.06) for _ in range(self.rng.poisson(1.5)))
        light = light - self.tissue_db * self.uniform(0.1, 0.8) * dark * (depth > self.scale(1, 40))
        if self.chance(0.12):  # the specimen ends, or has a hole
            end, width = self.uniform(-0.9, 0.9), self.scale(0.1, 1.2)
            missing = abs(X - (end if width < 0.4 else np.sign(end))) < width / 2 + 0.05
            light = np.where(missing, -200, light)
            self.surface = np.where(missing, np.nan, self.surface)
        return light

    # What lies above it

    def line(self, rows, thick, decibels, glow=True):
        distance = abs(ROWS - np.asarray(rows, np.float32))
        shape = np.exp(-(np.minimum(distance / np.float32(thick), 8) ** 2) / 2)
        if glow:
            fading = np.minimum(distance / np.float32(self.scale(1.5, 12)), 30)
            shape += power_of(self.uniform(-40, -15)) * np.exp(-fading)
        return shape * power_of(decibels)

    def sheet(self, lowest, gaps, shine_db, flicker_db):
        """Lay lines on the tissue, from the `lowest` up, and flatten the tissue that they touch."""
        thick = self.scale(0.6, 3)
        self.surface = np.maximum(self.surface, lowest + thick).astype(np.float32)
        # A face that touches the tissue is its entrance line, so the surface lies on top of it.
        apart = self.surface - lowest - thick
        contact = expit(2 * (1 + thick - apart))
        self.contact_rows = contact * (apart + 2 * thick)
        matched_db = contact * self.pick({0: 1, 15: self.cover == self.coverslip})
        for number, gap in enumerate(np.cumsum([0, *gaps])):
            shine = shine_db + self.uniform(-7, 5) - matched_db * (number == 0)
            shine = shine + flicker_db * self.wave(self.scale(0.6, 3))
            self.power += self.line(lowest - gap, thick, shine, glow=self.chance(0.7))

    def fill(self, top, bottom, most_share):
        """Put something that scatters between two lines, such as plastic or a gel."""
        level = self.uniform(-4, most_share * self.tissue_db)
        grain = self.scale(0.2, 3) * self.mottle(self.scale(1.5, 6), self.scale(1, 20))
        self.power += ((top < ROWS) & (bottom > ROWS)) * power_of(level + grain)

    def coverslip(self):
        shape = self.rng.normal(0, 12) * X + self.pick({0: 2, self.rng.normal(0, 30): 1}) * X**2
        gap = self.surface - shape
        lowest = gap.min() - self.scale(3, 150)
        if self.chance(0.5):
            lowest = np.quantile(gap, self.uniform(0, 0.9))
        gaps = [self.scale(5, 120) for _ in range(self.pick({0: 5, 1: 4, 2: 1}))]
        shine = self.tissue_db + self.uniform(-8, 22) + self.uniform(0, 5) * self.wave(40)
        self.sheet(shape + lowest, gaps, shine, self.scale(0.05, 2))
        if self.chance(0.3):
            self.fill(shape + lowest, self.surface, 0.3)

    def film(self):
        shape = ndimage.gaussian_filter1d(self.surface, self.scale(1, 40), mode="nearest")
        lowest = shape - self.scale(5, 90) + self.scale(0.3, 12) * self.wave(self.scale(10, 40))
        gaps = [self.scale(4, 32) for _ in range(self.pick({0: 3, 1: 4, 2: 3, 3: 1}))]
        self.sheet(lowest, gaps, self.tissue_db + self.uniform(-6, 14), self.scale(0.2, 5))
        if sum(gaps) < 45 and self.chance(0.4):
            self.fill(lowest - sum(gaps), lowest, 0.45)

    def sheath(self):
        swing = np.sin(np.pi * (self.pick({1: 2, 2: 1}) * X + self.uniform(0, 2)))
        rows = self.surface + self.uniform(0, 100) * swing
        self.surface = rows.min().clip(0, 150) + (rows - rows.min()) * min(1, 250 / np.ptp(rows))
        lowest = self.uniform(20, 90) + self.scale(0.3, 5) * self.wave(40)
        if self.chance(0.6):
            self.surface = self.surface - self.surface.min() + lowest.mean() + self.uniform(-9, 9)
        gaps = [self.scale(5, 25) for _ in range(self.rng.integers(1, 5))]
        self.sheet(lowest, gaps, self.tissue_db * self.uniform(0.4, 1.2), self.scale(0.3, 3))
        if self.chance(0.6):
            self.fill(lowest - sum(gaps), lowest, 0.65)
        if self.chance(0.5):  # a guide wire and its shadow
            across = (X - self.uniform(-1, 1)) / self.uniform(0.03, 0.1)
            rows = lowest + self.uniform(3, 40) + 15 * across**2
            self.light_db = np.where(abs(across) < 1, -200, 0).astype(np.float32)
            shine = self.tissue_db + self.uniform(0, 10) - 200 - self.light_db
            self.power += self.line(rows, self.uniform(1, 4), shine)

    def membrane(self):
        shape = ndimage.gaussian_filter1d(self.surface, self.scale(5, 40), mode="nearest")
        rows = shape - self.scale(5, 90) * (1 + self.uniform(0.3, 1) * self.wave(25))
        shine = self.tissue_db * (self.uniform(0.1, 0.7) + 0.2 * self.wave(15))
        self.power += self.line(np.minimum(rows, self.surface), self.scale(0.6, 1.8), shine, False)

    def specks(self):
        grain = self.mottle(self.scale(1.5, 10), self.scale(1, 4)) - self.uniform(1.8, 2.8)
        self.power += (grain > 0) * power_of(self.tissue_db * self.uniform(0.3, 1.1))

    def haze(self):
        cloud = self.mottle(self.scale(25, 150), self.scale(15, 90))
        level = self.tissue_db * (self.uniform(-0.1, 0.2) + 0.1 * cloud) - 3
        if self.chance(0.5):  # patches with edges, as in the vitreous
            level = np.where(cloud > 0.3, level.clip(max=0.1 * self.tissue_db), NOTHING_DB)
        self.power += power_of(level.clip(max=0.2 * self.tissue_db)) * (self.surface > ROWS)

    # The scanner

    def detected(self):
        """Add the noise floor and what the instrument draws, and return speckled decibels."""
        power = self.power
        if self.chance(0.25):  # the glare of zero delay
            band = np.exp(-((ROWS / self.scale(3, 45)) ** self.pick({1: 1, 2: 1, 6: 1})))
            power = power + power_of(self.tissue_db * self.uniform(0.4, 1.4) * band) - 1
        for _ in range(self.rng.poisson(0.3)):  # fixed-pattern noise
            shine = self.tissue_db * self.uniform(0, 0.8)
            power = power + self.line(self.uniform(0, DEPTH), self.scale(0.5, 1.5), shine, False)
        floor_db = self.pick({0: 1, self.rng.normal(0, 3): 1}) * (0.5 - ROWS / DEPTH)
        if self.chance(0.12):  # aligning frames for averaging leaves darker margins
            edge = self.uniform(0.05, 0.9) * np.nanmin(self.surface) + self.rng.normal(0, 10) * X
            is_outside = (edge > ROWS) | (edge + self.uniform(330, 500) < ROWS)
            floor_db = floor_db - self.uniform(0.05, 0.3) * self.tissue_db * is_outside
        if self.chance(0.2):  # streaks where the detector saturates
            streaks = sum(self.bump(0.003, 0.03) for _ in range(self.rng.integers(1, 6)))
            floor_db = floor_db + streaks * self.tissue_db * self.uniform(0.1, 0.7)
        power = ndimage.gaussian_filter1d(power, self.scale(0.4, 1.4), axis=0, truncate=3)
        level = (10 * np.log10(power.clip(0) + power_of(floor_db))).repeat(2, axis=1)
        speckle = np.log(self.rng.standard_exponential(level.shape, np.float32) + 1e-3) + 0.57
        speckle = ndimage.gaussian_filter(speckle, (self.scale(0.3, 2), self.scale(0.2, 1.5)))
        in_air = self.scale(0.5, 1.4) ** (1 - (level / 6).clip(0, 1))  # as after averaging
        return level + speckle * np.float32(self.scale(0.4, 6) / speckle.std()) * in_air

    def displayed(self, decibels):
        black = self.pick(
            {
                self.uniform(-30, -4): 5,
                self.uniform(-4, min(0.25 * self.tissue_db, 0.6 * self.first_db)): 3,
            }
        )
        white = self.tissue_db * self.pick({self.uniform(0.95, 1.3): 1, self.uniform(1.3, 2.2): 1})
        grey = ((decibels - black) / (white - black)).clip(0, 1)
        return (255 * grey ** self.pick({1: 2, self.scale(0.7, 2.2): 1}) + 0.5).astype(np.uint8)

    def padded(self, bscan):
        x = X.repeat(2)
        if self.chance(0.3):
            fill = self.pick({0: 2, 255: 1})
            top = self.uniform(-30, max(np.nanmin(self.surface), 0) + 10)
            top = top + self.rng.normal(0, 25) * x + self.pick({0: 3, 20: 1}) * x**2
            bottom = self.uniform(np.nanmax(self.surface) + 60, DEPTH + 160) + 20 * x
            bscan[(top > ROWS) | (bottom < ROWS)] = fill
            self.surface = np.maximum(self.surface, top[::2])
            if self.chance(0.15):
                beside = x * self.pick({-1: 1, 1: 1}) > self.uniform(0.8, 0.98)
                bscan[:, beside], self.surface[beside[::2]] = fill, np.nan
        self.surface = self.surface.clip(0, DEPTH - 1)
        return bscan
