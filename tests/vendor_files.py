"""Writers of minimal synthetic files in the vendor formats, and of OME-Zarr and DICOM parts.

Importing this module needs only numpy, so the package check can use it without pytest.
Each writes the fields that the reader libraries parse; vendor software may reject the files.
"""

import itertools
import struct
import zlib

import numpy as np


def _encode_nd2_value(name, value):
    """Encode one entry of the binary key-value tree that ND2 uses for metadata."""
    label = bytes([len(name) + 1]) + f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        body = b"".join(itertools.starmap(_encode_nd2_value, value.items()))
        counts = struct.pack("<IQ", len(value), 13 + len(label) + len(body))
        return b"\x0b" + label + counts + body + bytes(8 * len(value))
    if isinstance(value, str):
        return b"\x08" + label + f"{value}\0".encode("utf-16-le")
    type_code, layout = {bool: (1, "<?"), int: (3, "<I"), float: (6, "<d")}[type(value)]
    return bytes([type_code]) + label + struct.pack(layout, value)


def _describe_nd2_loops(sizes, z_step, period):
    experiment = {}
    for axis, count in reversed(sizes.items()):
        points = {f"i{i:010}": {"dPosName": f"well {i}" if i else ""} for i in range(count)}
        loop_type, parameters = {
            "T": (1, {"dStart": 0.0, "dPeriod": 1000.0 * period, "dDuration": 0.0}),
            "P": (2, {"Points": points}),
            "Z": (4, {"dZStep": float(z_step)}),
        }[axis]
        inner = {"ppNextLevelEx": {"i0000000000": experiment}} if experiment else {}
        experiment = {"eType": loop_type, "uLoopPars": {"uiCount": count, **parameters}, **inner}
    return experiment


def write_nd2(
    path,
    data,
    axes="YX",
    *,
    pixel_size=0.25,
    z_step=2,
    period=0,
    timestamps=None,
    compressed=False,
    frame_count=None,
):
    """Write `data`, whose `axes` are any order of T, P and Z, followed by [C]YX[S].

    S is RGB and is stored as BGR. `timestamps` are in seconds, one per frame. A `frame_count`
    below the number of frames simulates an interrupted acquisition.
    """
    sizes = dict(zip(axes, data.shape, strict=True))
    channel_count, height, width, sample_count = (sizes.pop(axis, 1) for axis in "CYXS")
    frames = data.reshape(-1, channel_count, height, width, sample_count)[:frame_count, ..., ::-1]
    rows = frames.transpose(0, 2, 3, 1, 4).copy().reshape(len(frames), height, -1).view("u1")
    rows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % 4)])
    attributes = {
        **{"uiWidth": width, "uiWidthBytes": rows.shape[2], "uiHeight": height},
        **{"uiComp": channel_count * sample_count, "uiSequenceCount": len(frames)},
        **{"uiBpcInMemory": 8 * data.itemsize, "uiBpcSignificant": 8 * data.itemsize},
        "eCompression": 0 if compressed else 2,
    }
    planes = {
        f"a{index}": {
            "sDescription": f"channel {index}",
            "uiColor": 0xFF << 8 * (index % 3),
            "uiCompCount": sample_count,
            "pFluorescentProbe": {"m_sName": "dye"},
        }
        for index in range(channel_count)
    }
    metadata = {
        **{"bCalibrated": bool(pixel_size), "dCalibration": float(pixel_size or 0)},
        "sPicturePlanes": {"uiCount": channel_count, "sPlaneNew": planes},
    }
    chunks = {
        "ImageAttributesLV!": _encode_nd2_value("SLxImageAttributes", attributes),
        "ImageMetadataSeqLV|0!": _encode_nd2_value("SLxPictureMetadata", metadata),
    }
    if sizes:
        loops = _describe_nd2_loops(sizes, z_step, period)
        chunks["ImageMetadataLV!"] = _encode_nd2_value("SLxExperiment", loops)
    if timestamps is not None:
        chunks["CustomData|AcqTimesCache!"] = (1000 * np.asarray(timestamps, "<f8")).tobytes()
    for index, frame in enumerate(rows):
        pixels = zlib.compress(frame.tobytes()) if compressed else frame.tobytes()
        chunks[f"ImageDataSeq|{index}!"] = bytes(8) + pixels

    def encode_chunk(name, body, name_size):
        header = struct.pack("<IIQ", 0x0ABECEDA, name_size, len(body))
        return header + name.encode().ljust(name_size, b"\0") + body

    content = encode_chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32)
    chunk_map = b""
    for name, body in chunks.items():
        chunk_map += name.encode() + struct.pack("<QQ", len(content), len(body))
        content += encode_chunk(name, body, 4072)  # Pixels start 4096 bytes into their chunk.
    chunk_map += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + encode_chunk("ND2 FILEMAP SIGNATURE NAME 0001!", chunk_map, 32))


def _encode_czi_segment(name, body):
    return struct.pack("<16sqq", name, len(body), len(body)) + body


def write_czi(path, data, axes="YX", *, pixel_size=0.25, time_step=0, tiles=None, file_part=0):
    """Write `data`, whose `axes` end in YX, or in YXA for RGB, which is stored as BGR.

    A leading S is the scene. `tiles` lists the (top, left, height, width) that are stored.
    """
    data = data[..., ::-1] if "A" in axes else data[..., None]
    sizes = dict(zip(axes.removesuffix("A")[:-2], data.shape, strict=False))
    pixel_type = {(1, 1): 0, (2, 1): 1, (4, 1): 2, (1, 3): 3, (2, 3): 4}[
        data.itemsize, data.shape[-1]
    ]
    header_size, body, entries = 32 + 512, b"", []
    tiles = list(enumerate(tiles or [(0, 0, *data.shape[-3:-1])]))
    for index, (tile_index, tile) in itertools.product(np.ndindex(*sizes.values()), tiles):
        top, left, height, width = tile
        starts = dict(zip(sizes, index, strict=True)) | {"M": tile_index}
        # Stage coordinates may be negative, and differ between scenes.
        dimensions = [("X", left - 7 + 10_000 * starts.get("S", 0), width), ("Y", top + 5, height)]
        dimensions += [(axis, start, 1) for axis, start in starts.items()]
        position = header_size + len(body)
        entry = struct.pack(
            "<2siqii6xi", b"DV", pixel_type, position, file_part, 0, len(dimensions)
        )
        for axis, start, size in dimensions:
            entry += struct.pack("<4siifi", axis.encode(), start, size, 0, size)
        pixels = data[index][top : top + height, left : left + width].tobytes()
        subblock = struct.pack("<iiq", 0, 0, len(pixels)) + entry.ljust(240, b"\0") + pixels
        body += _encode_czi_segment(b"ZISRAWSUBBLOCK", subblock)
        entries.append(entry)
    channels = "".join(
        f'<Channel Id="Channel:{i}" Name="dye {i // 2}"><Color>#FF{0xFF << 8 * i:06X}</Color>'
        "</Channel>"
        for i in range(sizes.get("C", 1))
    )
    scenes = "".join(f'<Scene Index="{i}" Name="well {i}"/>' for i in range(sizes.get("S", 0)))
    distances = "".join(
        f'<Distance Id="{axis}"><Value>{pixel_size * factor}e-6</Value></Distance>'
        for axis, factor in {"X": 1, "Y": 1, "Z": 8}.items()
    )
    xml = (
        f"<ImageDocument><Metadata><Information><Image><Dimensions><Channels>{channels}</Channels>"
        f"<S><Scenes>{scenes}</Scenes></S><T><Positions><Interval><Increment>{time_step}"
        "</Increment></Interval></Positions></T></Dimensions></Image></Information>"
        f"<Scaling><Items>{distances}</Items></Scaling></Metadata></ImageDocument>"
    ).encode()
    metadata_position = header_size + len(body)
    body += _encode_czi_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    directory_position = header_size + len(body)
    directory = struct.pack("<i124x", len(entries)) + b"".join(entries)
    body += _encode_czi_segment(b"ZISRAWDIRECTORY", directory)
    header = struct.pack("<ii44xqq444x", 1, 0, directory_position, metadata_position)
    path.write_bytes(_encode_czi_segment(b"ZISRAWFILE", header) + body)


def write_lif(path, data, axes="YX"):
    """Write uint16 `data`. The steps of X, Y, Z and T are 1, 2, 3 and 4 µm or seconds."""
    strides = dict(zip(axes, data.strides, strict=True))
    sizes = dict(zip(axes, data.shape, strict=True))
    channels = "".join(
        '<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="1" '
        f'NameOfMeasuredQuantity="" Unit="" LUTName="{color}" IsLUTInverted="0" '
        f'BytesInc="{index * strides.get("C", 0)}" BitInc="0"/>'
        for index, color in enumerate(["Magenta", "Green"][: sizes.pop("C", 1)])
    )
    dimensions = ""
    for axis, size in sizes.items():
        number = " XYZTλ".index(axis)
        length = number * (size - 1) * (1 if axis == "T" else 1e-6)
        dimensions += (
            f'<DimensionDescription DimID="{number}" NumberOfElements="{size}" Origin="0" '
            f'Length="{length}" Unit="m" BytesInc="{strides[axis]}" BitInc="0"/>'
        )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="a"><Children><Element Name="scan">'
        f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}"
        "</Dimensions></ImageDescription></Image></Data>"
        f'<Memory Size="{data.nbytes}" MemoryBlockID="M"/>'
        "</Element></Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, data.nbytes, 0x2A, 1) + b"M\0"
    path.write_bytes(header + block + data.tobytes())


def _write_oir_blocks(path, blocks):
    body, index = b"", b"\xff" * 4
    for block_type, content in blocks:
        index += struct.pack("<Q", 96 + len(body))
        body += struct.pack("<II", len(content), block_type) + content
    index_position = 96 + len(body)
    sizes = (index_position + len(index), index_position)
    path.write_bytes(struct.pack("<16s16xQQ48x", b"OLYMPUSRAWFORMAT", *sizes) + body + index)


def write_oir(path, data, axes="YX", *, names=None, rgb=False, line_scan=False, split=False):
    """Write `data`, whose `axes` are a subsequence of TLZCYX.

    The steps of X, Y, Z and T are 0.25, 0.5 and 2 µm and 1.5 s. `split` moves the second half
    of the frames to a companion file. With `line_scan`, the rows are time points.
    """
    sizes = dict(zip(axes, data.shape, strict=True))
    data = data.reshape([sizes.get(axis, 1) for axis in "TLZCYX"])
    height, width = data.shape[-2:]
    names = names or [f"CH{index + 1}" for index in range(data.shape[3])]
    guids = [f"{0xFFF - index:x}-0a" for index in range(len(names))]
    channels = "".join(
        f'<channel id="{guid}" order="{index}"><name>{name}</name></channel>'
        for index, (guid, name) in enumerate(zip(guids, names, strict=True))
    )
    time_axis = f'<axis enable="true"><axis>TIMELAPSE</axis><maxSize>{height}</maxSize></axis>'
    metadata = (
        f'<?xml version="1.0"?><lsmimage:imageProperties xmlns:lsmimage="urn:test">{channels}'
        f"<length><x>0.25</x><y>0.5</y></length>{time_axis * line_scan}</lsmimage:imageProperties>"
    )
    frames = []
    for time, wavelength, z in np.ndindex(data.shape[:3]):
        positions = {"TIMELAPSE": 700 + 1500 * time + 10 * z, "ZSTACK": 30 + 2 * z}
        values = "".join(
            f"<axisValue><axisType>{axis}</axisType><position>{position}</position></axisValue>"
            for axis, position in positions.items()
        )
        properties = (
            f'<?xml version="1.0"?><frame><width>{width}</width><height>{height}</height>'
            f"<depth>{data.itemsize}</depth><colorType>{'RGB' if rgb else 'GlayScale'}</colorType>"
            f"{values}</frame>"
        )
        blocks = [(1, properties.encode())]
        for guid, plane in zip(guids, data[time, wavelength, z], strict=True):
            for number, strip in enumerate(np.array_split(plane, 2)):
                uid = f"l{wavelength + 1:03}z{z + 1:03}t{time + 1:03}_0_1_{guid}_{number}".encode()
                blocks += [(3, struct.pack("<8xI", len(uid)) + uid), (4, strip.tobytes())]
        frames.append(blocks)
    main_count = len(frames) // 2 if split else len(frames)
    _write_oir_blocks(path, itertools.chain([(0, metadata.encode())], *frames[:main_count]))
    if split:
        companion = path.with_name(f"{path.stem}_00001")
        _write_oir_blocks(companion, itertools.chain(*frames[main_count:]))


def _encode_dm_group(group, size_layout):
    """Encode a tag group: a dict of named tags, or a list of unnamed ones."""

    def encode_sizes(*sizes):
        return struct.pack(f">{len(sizes)}{size_layout}", *sizes)

    content = b"\0\1" + encode_sizes(len(group))
    for name, value in group.items() if isinstance(group, dict) else (("", v) for v in group):
        if isinstance(value, dict | list):
            tag_type, body = 20, _encode_dm_group(value, size_layout)
        else:
            if isinstance(value, str):
                value = np.frombuffer(value.encode("utf-16-le"), "<u2")
            if isinstance(value, np.ndarray):
                type_code = {"u1": 10, "i2": 2, "i4": 3, "u2": 4, "f4": 6}[value.dtype.str[1:]]
                body = encode_sizes(3, 20, type_code, value.size) + value.tobytes()
            else:
                type_code, layout = (6, "<f") if isinstance(value, float) else (5, "<I")
                body = encode_sizes(1, type_code) + struct.pack(layout, value)
            tag_type, body = 21, b"%%%%" + body
        content += struct.pack(">BH", tag_type, len(name)) + name.encode()
        content += (encode_sizes(len(body)) if size_layout == "Q" else b"") + body
    return content


def write_dm(path, data, steps=((0.5, "nm"), (0.25, "nm")), *, metadata=None, thumbnail=True):
    """Write a DM3 or DM4 file, according to the suffix. A list `data` gives several datasets.

    `steps` are the (scale, unit) of the trailing axes. `metadata` is the "Meta Data" tag group.
    """

    def describe_image(array, data_type, steps):
        dimensions = [{"Origin": 0.0, "Scale": float(s), "Units": u} for s, u in steps[::-1]]
        image_data = {
            **{"Calibrations": {"Dimension": dimensions}, "Data": array, "DataType": data_type},
            **{"Dimensions": list(array.shape[::-1]), "PixelDepth": array.itemsize},
        }
        return {"ImageData": image_data, "ImageTags": {"Meta Data": metadata or {}}}

    images = [describe_image(np.zeros((4, 4), "<i4"), 23, [(1, "")] * 2)] if thumbnail else []
    for index, array in enumerate(data if isinstance(data, list) else [data]):
        data_type = {"u1": 6, "i2": 1, "i4": 7, "u2": 10, "f4": 2}[array.dtype.str[1:]]
        images.append(describe_image(array, data_type, steps) | {"Name": f"image {index}"})
    version, size_layout = (4, "Q") if path.suffix.lower() == ".dm4" else (3, "I")
    root = {"ImageList": images, "Thumbnails": [{"ImageIndex": 0}] if thumbnail else []}
    body = _encode_dm_group(root, size_layout)
    path.write_bytes(struct.pack(f">I{size_layout}I", version, len(body), 1) + body + bytes(8))


def write_ims(path, data, axes="YX", *, dates=()):
    """Write two LZ4-compressed, padded levels of `data`, whose `axes` are a subsequence of TCZYX.

    The steps of X, Y and Z are 0.5, 0.5 and 3 µm. `dates` are the time points' date strings.
    """
    import h5py
    import hdf5plugin

    def set_attributes(group, fields):
        group.attrs.update({k: np.frombuffer(str(v).encode(), "S1") for k, v in fields.items()})

    sizes = dict(zip(axes, data.shape, strict=True))
    data = data.reshape([sizes.get(axis, 1) for axis in "TCZYX"])
    with h5py.File(path, "w") as file:
        for level, t, c in np.ndindex(2, *data.shape[:2]):
            volume = data[t, c, :, :: level + 1, :: level + 1]
            group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint {t}/Channel {c}")
            group.create_dataset("Data", data=np.pad(volume, (0, 5)), compression=hdf5plugin.LZ4())
            set_attributes(
                group, {f"ImageSize{a}": n for a, n in zip("ZYX", volume.shape, strict=True)}
            )
        extent = {"Unit": "um"}
        for index, step in enumerate((0.5, 0.5, 3)):
            extent |= {f"ExtMin{index}": 0, f"ExtMax{index}": step * data.shape[-1 - index]}
        set_attributes(file.create_group("DataSetInfo/Image"), extent)
        for c, (name, color) in enumerate([("DAPI", "0 0 1"), ("GFP", "0 1 0")][: data.shape[1]]):
            fields = {"Name": name, "Color": color}
            set_attributes(file.create_group(f"DataSetInfo/Channel {c}"), fields)
        if dates:
            fields = {f"TimePoint{index + 1}": date for index, date in enumerate(dates)}
            set_attributes(file.create_group("DataSetInfo/TimeInfo"), fields)


def add_zarr_array(group, name, data, **options):
    group.create_array(name, shape=data.shape, dtype=data.dtype, **options)[...] = data


def write_ome_zarr(group, data, version):
    """Write two levels of CZYX `data` to a Zarr `group`, with OME-Zarr `version` metadata."""
    datasets = []
    for level in range(2):
        step = 2**level
        add_zarr_array(group, f"s{level}", data[..., ::step, ::step], chunks=(1, 2, 8, 8))
        scale = {"type": "scale", "scale": [1, 2, 0.5 * step, 0.5 * step]}
        shift = {"type": "translation", "translation": [0, 0, 10, 20]}
        datasets.append({"path": f"s{level}", "coordinateTransformations": [scale, shift]})
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    metadata = {
        "multiscales": [{"axes": axes, "datasets": datasets}],
        "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]},
    }
    group.attrs.update({"ome": metadata | {"version": version}} if version == "0.5" else metadata)


def make_dicom_sequence(**fields):
    """Return a DICOM sequence with one item."""
    from pydicom import Dataset

    dataset = Dataset()
    dataset.update(fields)
    return [dataset]
