name: napari-lbclahe
display_name: LB-CLAHE
visibility: public
categories: [Image Processing, Visualization]
contributions:
  commands:
    - id: napari-lbclahe.widget
      title: Open the LB-CLAHE widget
      python_name: napari_lbclahe.plugin._qt.enhance_widget:EnhanceWidget
    - id: napari-lbclahe.folder_widget
      title: Open the LB-CLAHE folder widget
      python_name: napari_lbclahe.plugin._qt.batch_widget:BatchWidget
    - id: napari-lbclahe.write_layers
      title: Save images with their axes, pixel size and settings
      python_name: napari_lbclahe.plugin._writer:write_layers
    - id: napari-lbclahe.enhance_selected
      title: Enhance contrast in one step
      python_name: napari_lbclahe.plugin._command:enhance_selected
      enablement: num_selected_image_layers > 0
    - id: napari-lbclahe.get_reader
      title: Read an image with its axes and pixel size
      python_name: napari_lbclahe.plugin._reader:get_reader
    - id: napari-lbclahe.sample_dim_cells
      title: Open the dim cells sample
      python_name: napari_lbclahe.plugin._samples:load_dim_cells
    - id: napari-lbclahe.sample_retina
      title: Open the retina sample
      python_name: napari_lbclahe.plugin._samples:load_retina
    - id: napari-lbclahe.sample_moon
      title: Open the moon sample
      python_name: napari_lbclahe.plugin._samples:load_moon
    - id: napari-lbclahe.sample_cell
      title: Open the cell sample
      python_name: napari_lbclahe.plugin._samples:load_cell
    - id: napari-lbclahe.sample_histology
      title: Open the histology sample
      python_name: napari_lbclahe.plugin._samples:load_histology
  readers:
    - command: napari-lbclahe.get_reader
      accepts_directories: true
      filename_patterns:
        ["*.dcm", "*.dicom", "*.ima", "*.tiff", "*.tif", "*.btf", "*.lsm", "*.stk", "*.svs",
         "*.qptiff", "*.zarr", "*.nii.gz", "*.nii", "*.hdr.gz", "*.hdr", "*.nrrd", "*.nhdr",
         "*.mrc", "*.mrcs", "*.st", "*.ali", "*.rec", "*.map", "*.lif", "*.ims", "*.dm3", "*.dm4",
         "*.czi", "*.nd2", "*.dv", "*.r3d", "*.oib", "*.oir", "*.vsi"]
  writers:
    - command: napari-lbclahe.write_layers
      display_name: Image with pixel size and settings
      layer_types: ["image+"]
      filename_extensions:
        [".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf", ".ome.zarr", ".zarr", ".png",
         ".nii.gz", ".nii", ".nrrd", ".mrc", ".mrcs", ".st", ".ali", ".rec", ".map", ".dcm", ".dicom",
         ".ima"]
  widgets:
    - command: napari-lbclahe.widget
      display_name: Enhance contrast
    - command: napari-lbclahe.folder_widget
      display_name: Enhance a folder
  menus:
    napari/layers/filter:
      - command: napari-lbclahe.enhance_selected
      - command: napari-lbclahe.widget
  sample_data:
    - key: dim-cells
      display_name: Dim cells (simulated uneven light and noise)
      command: napari-lbclahe.sample_dim_cells
    - key: retina
      display_name: Retina (fundus photograph)
      command: napari-lbclahe.sample_retina
    - key: moon
      display_name: Moon (low contrast)
      command: napari-lbclahe.sample_moon
    - key: cell
      display_name: Cell (quantitative phase)
      command: napari-lbclahe.sample_cell
    - key: histology
      display_name: Colon glands (immunohistochemistry)
      command: napari-lbclahe.sample_histology
