"""A mixed-radix Stockham FFT of several signals at once, one in each SIMD lane."""

comptime Data[dtype: DType] = Pointer[Scalar[dtype], MutUntrackedOrigin]


@always_inline
def untracked[dtype: DType](pointer: Pointer[Scalar[dtype], ...]) -> Data[dtype]:
    return Data[dtype](unsafe_from_address=Int(pointer))


@fieldwise_init
struct Roots[dtype: DType](TrivialRegisterPassable):
    """Roots of unity, `step` elements apart: every second one serves half the length."""

    var data: Data[Self.dtype]
    var step: Int

    @always_inline
    def cos(self, power: Int) -> Scalar[Self.dtype]:
        return self.data.unsafe_load(self.step * power)

    @always_inline
    def sin(self, power: Int) -> Scalar[Self.dtype]:
        return self.data.unsafe_load(self.step * power + 1)


@fieldwise_init
struct Complex[dtype: DType, width: Int](TrivialRegisterPassable):
    var re: SIMD[Self.dtype, Self.width]
    var im: SIMD[Self.dtype, Self.width]

    @always_inline
    def __add__(self, other: Self) -> Self:
        return Self(self.re + other.re, self.im + other.im)

    @always_inline
    def __sub__(self, other: Self) -> Self:
        return Self(self.re - other.re, self.im - other.im)

    @always_inline
    def turned(self, roots: Roots[Self.dtype], power: Int) -> Self:
        """Multiplied by one of the roots of unity."""
        var cos = roots.cos(power)
        var sin = roots.sin(power)
        return Self(self.re * cos - self.im * sin, self.re * sin + self.im * cos)


@fieldwise_init
struct Signals[dtype: DType, width: Int](TrivialRegisterPassable):
    """Room for `width` signals, stored as [samples, real and imaginary, width]."""

    var data: Data[Self.dtype]

    @always_inline
    def get(self, i: Int) -> Complex[Self.dtype, Self.width]:
        var at = self.data.unsafe_offset(2 * i * Self.width)
        return {at.unsafe_load[width=Self.width](0), at.unsafe_load[width=Self.width](Self.width)}

    @always_inline
    def put(self, i: Int, value: Complex[Self.dtype, Self.width]):
        self.data.unsafe_store(2 * i * Self.width, value.re)
        self.data.unsafe_store((2 * i + 1) * Self.width, value.im)

    @always_inline
    def put_real(self, i: Int, value: SIMD[Self.dtype, Self.width], is_folded: Bool):
        """Folded, even samples are the real parts and odd ones the imaginary parts."""
        if is_folded:
            self.data.unsafe_store(i * Self.width, value)
        else:
            self.put(i, {value, 0})


@always_inline
def next_radix(length: Int) -> Int:
    """Odd factors go first: that way a real signal's middle bin comes out exactly real."""
    var odd = length // (length & -length)
    if odd == 1:
        return min(length, 4)
    var radix = 3
    while odd % radix != 0:
        radix += 2
    return radix


@always_inline
def last_pass_of_two(source: Signals, target: type_of(source), half: Int):
    for q in range(half):
        target.put(q, source.get(q) + source.get(q + half))
        target.put(q + half, source.get(q) - source.get(q + half))


@always_inline
def pass_of_four(source: Signals, target: type_of(source), roots: Roots[source.dtype], n: Int, stride: Int):
    var part = n // 4
    var sign = roots.sin(part)  # A quarter turn is -i forward, and i backward.
    for base in range(0, part, stride):
        for q in range(base, base + stride):
            var a = source.get(q)
            var b = source.get(q + part)
            var c = source.get(q + 2 * part)
            var d = source.get(q + 3 * part)
            var odd = type_of(a)((d.im - b.im) * sign, (b.re - d.re) * sign)
            var first = q + 3 * base
            target.put(first, (a + c) + (b + d))
            target.put(first + stride, ((a - c) + odd).turned(roots, base))
            target.put(first + 2 * stride, ((a + c) - (b + d)).turned(roots, 2 * base))
            target.put(first + 3 * stride, ((a - c) - odd).turned(roots, 3 * base))


@always_inline
def odd_pass(
    source: Signals, target: type_of(source), roots: Roots[source.dtype], n: Int, stride: Int, radix: Int
):
    """Terms j and radix - j share a cosine and have opposite sines, and so do results k and radix - k."""
    var part = n // radix
    for base in range(0, part, stride):
        for q in range(base, base + stride):
            var first = q + (radix - 1) * base
            var total = source.get(q)
            for j in range(1, radix):
                total = total + source.get(q + j * part)
            target.put(first, total)
            for k in range(1, radix // 2 + 1):
                var even = source.get(q)
                var odd = type_of(even)(0, 0)
                var power = 0
                for j in range(1, radix // 2 + 1):
                    power += k * part - (n if power + k * part >= n else 0)
                    var a = source.get(q + j * part)
                    var b = source.get(q + n - j * part)
                    var cos = roots.cos(power)
                    var sin = roots.sin(power)
                    even = even + {(a.re + b.re) * cos, (a.im + b.im) * cos}
                    odd = odd + {(b.im - a.im) * sin, (a.re - b.re) * sin}
                target.put(first + k * stride, (even + odd).turned(roots, k * base))
                target.put(first + (radix - k) * stride, (even - odd).turned(roots, (radix - k) * base))


@always_inline
def small_odd_pass[
    radix: Int
](source: Signals, target: type_of(source), roots: Roots[source.dtype], n: Int, stride: Int):
    """`odd_pass`, with each sum and difference formed once and kept in a register."""
    comptime half = radix // 2
    comptime Value = Complex[source.dtype, source.width]
    var part = n // radix
    for base in range(0, part, stride):
        for q in range(base, base + stride):
            var first = q + (radix - 1) * base
            var start = source.get(q)
            var total = start
            var sums = Array[Value, half](fill=start)
            var differences = Array[Value, half](fill=start)
            comptime for j in range(half):
                var a = source.get(q + (j + 1) * part)
                var b = source.get(q + n - (j + 1) * part)
                sums[j] = a + b
                differences[j] = a - b
                total = total + sums[j]
            target.put(first, total)
            comptime for k in range(1, half + 1):
                var even = start
                var odd = Value(0, 0)
                comptime for j in range(half):
                    var cos = roots.cos((j + 1) * k % radix * part)
                    var sin = roots.sin((j + 1) * k % radix * part)
                    even = even + {sums[j].re * cos, sums[j].im * cos}
                    odd = odd + {-differences[j].im * sin, differences[j].re * sin}
                target.put(first + k * stride, (even + odd).turned(roots, k * base))
                target.put(first + (radix - k) * stride, (even - odd).turned(roots, (radix - k) * base))


@always_inline
def transform(
    signals: Signals, spare: type_of(signals), roots: Roots[signals.dtype], n: Int
) -> type_of(signals):
    """Passes go back and forth between the two buffers; this returns the one that holds the result."""
    var source = signals
    var target = spare
    var stride = 1
    while stride < n:
        var radix = next_radix(n // stride)
        if radix == 4:
            pass_of_four(source, target, roots, n, stride)
        elif radix == 2:
            last_pass_of_two(source, target, stride)
        elif radix == 3:
            small_odd_pass[3](source, target, roots, n, stride)
        elif radix == 5:
            small_odd_pass[5](source, target, roots, n, stride)
        else:
            odd_pass(source, target, roots, n, stride, radix)
        swap(source, target)
        stride *= radix
    return source


@always_inline
def unfold(half: Signals, whole: type_of(half), roots: Roots[half.dtype], n: Int, count: Int):
    """`count` bins of real signals, from the transform of their even samples plus i times their odd ones."""
    for k in range(min(count, n // 2 + 1)):
        var a = half.get(k if 2 * k < n else 0)
        var b = half.get(n // 2 - k if k else 0)
        var even = type_of(a)((a.re + b.re) * 0.5, (a.im - b.im) * 0.5)
        var odd = type_of(a)((a.im + b.im) * 0.5, (b.re - a.re) * 0.5)
        whole.put(k, even + odd.turned(roots, k) if 2 * k < n else even - odd)
    for k in range(n // 2 + 1, count):
        whole.put(k, {whole.get(n - k).re, -whole.get(n - k).im})
